import { createContext } from 'preact';
import { useContext } from 'preact/hooks';
import type { Me } from '../../../protocol/api/session.ts';

export const MeContext = createContext<Me | undefined>(undefined);

/** Whoever is signed in. The frame shows no page until it knows. */
export const useMe = () => useContext(MeContext)!;

/** The prefix of the routes that show all that the caller may see. */
export const useScope = () => (useMe().isAdmin ? '/admin' : '/team');
