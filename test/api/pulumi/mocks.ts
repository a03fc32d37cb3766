import { readFileSync } from 'node:fs';
import * as pulumi from '@pulumi/pulumi';
import { parse } from 'yaml';
import { Sandbar } from '../../../infra/pulumi/index.ts';
import { stackArgs } from '../../../infra/pulumi/stack.ts';

export const ADMIN_KEY = 'e2b_0123456789abcdef';

/** The component's arguments for an example stack, whose config arrives as the CLI sends it. */
export function argsOf(stack: string, secretKeys: string[] = []) {
  const { config } = parse(readFileSync(`Pulumi.${stack}.yaml`, 'utf8'));
  const sent = Object.entries(config).map(([key, value]) => [key, JSON.stringify(value)]);
  pulumi.runtime.setAllConfig(Object.fromEntries(sent), secretKeys);
  return stackArgs();
}

/** Runs the component against Pulumi's mocks, and returns what it asked of them. */
export async function rollOut(args, { preview = false } = {}) {
  const sent = new Map();
  const reads = [];
  const newResource = ({ type, name, id, inputs }) => {
    if (id) {
      reads.push({ id, after: [...sent.keys()] });
      return { id, state: { data: { apiKey: btoa(ADMIN_KEY), other: btoa('other-key') } } };
    }
    sent.set(`${type} ${name}`, inputs);
    return { id: preview ? undefined : name, state: inputs };
  };
  await pulumi.runtime.setMocks({ newResource, call: () => ({}) }, 'sandbar', 'test', preview);

  // Mocks are not shown a resource's options, but a transformation is.
  const seen = [];
  const note = (registration) => void seen.push(registration);
  const component = new Sandbar('sandbar', args, { transformations: [note] });
  const outputs = {};
  for (const name of ['apiUrl', 'domain', 'adminKey', 'consoleUrl']) {
    const output = component[name];
    const [value, secret] = await Promise.all([output.promise(), pulumi.isSecret(output)]);
    outputs[name] = { value, secret };
  }
  await Promise.all(seen.map(({ resource }) => resource.urn.promise()));

  const resources = seen
    .filter(({ type, opts }) => type.startsWith('kubernetes:') && !opts.id)
    .map(({ type, name, opts, props, resource }) => {
      const inputs = sent.get(`${type} ${name}`);
      return { type, name, opts, resource, inputs, kind: props.kind };
    });
  return { resources, reads, outputs };
}
