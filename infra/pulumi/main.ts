import { Sandbar } from './index.ts';
import { stackArgs } from './stack.ts';

export const { apiUrl, domain, adminKey, consoleUrl } = new Sandbar('sandbar', stackArgs());
