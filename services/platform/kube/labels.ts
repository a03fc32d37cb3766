import type { V1LabelSelector } from '@kubernetes/client-node';
import { DomainError } from '../errors.ts';
import { LABEL_NAME, nameProblem } from '../name-rules.ts';

const isLabelName = (text: string): boolean => nameProblem(text, LABEL_NAME) === undefined;
const DNS_LABEL = /^[a-z0-9]([a-z0-9-]*[a-z0-9])?$/;

/** Whether Kubernetes takes a text as the key of a label or an annotation. */
export function isQualifiedName(key: string): boolean {
  const [name, prefix, extra] = key.split('/').reverse();
  const prefixOk =
    prefix === undefined ||
    (prefix.length <= 253 && prefix.split('.').every((part) => DNS_LABEL.test(part)));
  return extra === undefined && prefixOk && isLabelName(name!);
}

/** Why Kubernetes would refuse a label. */
export function labelProblem(key: string, value: string): string | undefined {
  const ofKey = nameProblem(key.slice(key.lastIndexOf('/') + 1), LABEL_NAME);
  if (ofKey) return `a label key ${ofKey}`;
  if (!isQualifiedName(key)) return 'before its "/", a label key must have a domain in lower case';
  const ofValue = value === '' ? undefined : nameProblem(value, LABEL_NAME);
  return ofValue && `a label value ${ofValue}`;
}

const PREFIX =
  /^(?=[^/]{1,253}\/)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*\//;
const SHAPE = 'up to 63 letters, digits, "-", "_" and ".", with a letter or digit at each end';

/** Both halves of a selector in one form, each with the field that it came from. */
const requirementsOf = ({ matchLabels = {}, matchExpressions = [] }: V1LabelSelector) => [
  ...Object.entries(matchLabels).map(([key, value]) => ({
    field: 'matchLabels',
    key,
    operator: 'In',
    values: [value],
  })),
  ...matchExpressions.map(({ key, operator, values = [] }, index) => ({
    field: `matchExpressions[${index}]`,
    key,
    operator,
    values,
  })),
];

/** Throws, with the field at fault, for a `spec.selector` that Kubernetes would refuse. */
export function checkSelector(selector: V1LabelSelector): void {
  for (const { field, key, operator, values } of requirementsOf(selector)) {
    const refuse = (fault: string): never => {
      throw new DomainError('invalid', `spec.selector.${field}: ${fault}`);
    };
    if (!isLabelName(key.replace(PREFIX, ''))) refuse(`"${key}" is no label key. Use ${SHAPE}`);
    const compares = operator === 'In' || operator === 'NotIn';
    if (compares && values.length === 0) refuse(`${operator} needs values: add one`);
    if (!compares && values.length > 0) refuse(`${operator} takes no values: remove them`);
    for (const value of values)
      if (value && !isLabelName(value)) refuse(`"${value}" is no label value. Use ${SHAPE}`);
  }
}

/** Whether a selector selects an object with these labels. An empty selector selects everything. */
export const selects = (selector: V1LabelSelector, labels: Record<string, string> = {}): boolean =>
  requirementsOf(selector).every(({ key, operator, values }) => {
    const found =
      Object.hasOwn(labels, key) && (values.length === 0 || values.includes(labels[key]!));
    return found === (operator === 'In' || operator === 'Exists');
  });
