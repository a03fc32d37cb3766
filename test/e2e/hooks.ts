import { env } from '../../infra/local/index.ts';
import { connect } from '../support/cluster.ts';

/** Points the SDKs, `kube` and `infra/local` at a running cluster. */
export async function useCluster(name: string) {
  // A developer's own E2B settings must not send a test anywhere else.
  for (const key of Object.keys(process.env)) if (key.startsWith('E2B_')) delete process.env[key];
  Object.assign(process.env, await env({ name }));
  await connect(process.env.KUBECONFIG);
}

export const mochaHooks = {
  async beforeAll() {
    const name = process.env.SANDBAR_TEST_CLUSTER;
    if (!name) throw new Error('These tests need a cluster. Use `npm run test:e2e`.');
    await useCluster(name);
  },
};
