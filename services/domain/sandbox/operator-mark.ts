// The mark by which a sandbox's lifecycle event can tell that an operator paused or killed it.
import { ANNOTATION } from '../../../crds/labels.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { idOf } from './id.ts';

export type OperatorAct = 'pause' | 'kill';

/** It names the sandbox, so that it means nothing to the next owner of a recycled one. */
const markOf = (sandbox: Sandbox, act: OperatorAct): string => `${act} ${idOf(sandbox)}`;

/** The patch that comes before the act. */
export const operatorMark = (sandbox: Sandbox, act: OperatorAct) => ({
  metadata: { annotations: { [ANNOTATION.byOperator]: markOf(sandbox, act) } },
});

/** The patch that takes the mark off, at a resume or after an act that failed. */
export const NO_OPERATOR_MARK = { metadata: { annotations: { [ANNOTATION.byOperator]: null } } };

export const isByOperator = (sandbox: Sandbox, act: OperatorAct): boolean =>
  sandbox.metadata.annotations?.[ANNOTATION.byOperator] === markOf(sandbox, act);
