// The pull Secrets of builds' private images. A node that restores a sandbox needs one too, so it outlasts
// its build. No service may read, change or delete a team's Secrets, so each goes with an owner.
import { setTimeout as sleep } from 'node:timers/promises';
import { ANNOTATION } from '../../../crds/labels.ts';
import type { SandboxTemplate } from '../../../crds/sandbox-template.ts';
import type { BuildSettings } from '../../../crds/settings.ts';
import {
  LOGIN_OWNER_LABEL,
  loginSecretOf,
  type AwsKeys,
  type RegistryLogin,
} from '../../domain/builds/build.ts';
import { SANDBOX_TEMPLATES } from '../../domain/kinds.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { mainContainerOf, templatePodSpecOf } from '../../domain/sandbox/pod.ts';
import { DomainError } from '../../platform/errors.ts';
import { parseImageReference } from '../../platform/image-reference.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { hasStatus, ignoring } from '../../platform/kube/errors.ts';
import { collectedWith, keyOf, SECRETS, type NewObject } from '../../platform/kube/resources.ts';
import { log } from '../../platform/telemetry/log.ts';
import { fetchEcrLogin, type ExpiringLogin } from './ecr.ts';

/** On the owner of a login to ECR: AWS's keys, sealed, for the next password. */
const AWS_KEYS = 'sandbar.dev/aws-keys';
/** On the holder of one such password: when it is replaced. */
const RENEW_AT = 'sandbar.dev/renew-at';

/** How long Kubernetes may take to collect the Secret of a holder that was deleted. */
const COLLECT_MS = 10_000;
const COLLECT_POLL_MS = 100;
/** How long a new holder is left to the manager that made it. */
const UNFINISHED_MS = 60_000;

interface LoginDeps extends SandboxDeps {
  readonly kube: Kube;
  readonly settings: BuildSettings;
}

const sealContext = (owner: NewObject): string => `AWS keys ${keyOf(owner)}`;

/** Stores a registry's login as a pull Secret, and returns that Secret's name. The controller deletes its owner once nothing names it. */
export async function storeLogin(
  deps: LoginDeps,
  { team, namespace }: Record<'team' | 'namespace', string>,
  image: string,
  login: RegistryLogin | AwsKeys,
): Promise<string> {
  const { keyring, settings } = deps;
  const { registry } = parseImageReference(image)!;
  const metadataFor = (...secrets: string[]) => {
    const proof = keyring.current.mac('registry-login', team, registry, ...secrets);
    return { namespace, name: `sandbar-login-${proof.slice(0, 32)}` };
  };
  if ('username' in login) {
    const owner = await writeOwner(deps, metadataFor(login.username, login.password), image);
    await createSecret(deps, owner, owner, login);
    return loginSecretOf(owner);
  }
  const granted = await fetchEcrLogin(settings, login);
  const metadata = metadataFor(login.accessKeyId, login.secretAccessKey, login.region);
  const sealed = keyring.seal(JSON.stringify(login), sealContext({ metadata }));
  const owner = await writeOwner(deps, metadata, image, { [AWS_KEYS]: sealed });
  await renewIfDue(deps, owner, Date.now(), async () => granted);
  return loginSecretOf(owner);
}

/** Makes a login's owner, or marks it as used. */
async function writeOwner(
  { templates }: LoginDeps,
  { namespace, name }: Record<'namespace' | 'name', string>,
  image: string,
  more?: Record<string, string>,
): Promise<SandboxTemplate> {
  const annotations = { ...more, [ANNOTATION.usedAt]: new Date().toISOString() };
  let owner: SandboxTemplate | undefined;
  while (!owner) {
    const known = await templates.read(`${namespace}/${name}`);
    const metadata = { namespace, name, annotations, labels: { [LOGIN_OWNER_LABEL]: '1' } };
    const spec = { template: { spec: { containers: [{ name: 'none', image }] } } };
    owner = await (known
      ? templates.update(known, () => ({ metadata: { annotations } }))
      : templates.create({ metadata, spec }).catch(ignoring(409)));
  }
  return owner;
}

/** Creates an owner's Secret, which goes with `holder`. False if there is one already. */
async function createSecret(
  { kube }: LoginDeps,
  owner: SandboxTemplate,
  holder: SandboxTemplate,
  { username, password }: RegistryLogin,
): Promise<boolean> {
  const { namespace } = owner.metadata;
  const { registry } = parseImageReference(mainContainerOf(templatePodSpecOf(owner)).image!)!;
  const ownerReferences = collectedWith(SANDBOX_TEMPLATES, holder);
  const auths = { [registry]: { username, password } };
  try {
    await kube.create(SECRETS, {
      metadata: { namespace, name: loginSecretOf(owner), ownerReferences },
      type: 'kubernetes.io/dockerconfigjson',
      stringData: { '.dockerconfigjson': JSON.stringify({ auths }) },
    });
    return true;
  } catch (error) {
    if (hasStatus(error, 409)) return false;
    if (!hasStatus(error, 403)) throw error;
    const message = `The registry's login cannot be kept. Is '${namespace}' among the config's namespaces? ${error.message}`;
    throw new DomainError('forbidden', message);
  }
}

/**
 * Replaces a password that has half of its time behind it. Its Secret keeps its name, which templates
 * and sandboxes have, and goes with a holder of its own: deleting that makes room for the next.
 */
async function renewIfDue(
  deps: LoginDeps,
  owner: SandboxTemplate,
  now: number,
  fetchLogin: () => Promise<ExpiringLogin>,
): Promise<void> {
  const { templates } = deps;
  const { namespace } = owner.metadata;
  const name = `${owner.metadata.name}-password`;
  const renewAt = (ms: number) => ({ [RENEW_AT]: new Date(ms).toISOString() });
  const before = await templates.read(`${namespace}/${name}`);
  if (Date.parse(before?.metadata.annotations?.[RENEW_AT] ?? '') > now) return;
  const login = await fetchLogin();
  if (before) await templates.delete(before).catch(ignoring(409));
  const ownerReferences = collectedWith(SANDBOX_TEMPLATES, owner);
  const metadata = { namespace, name, ownerReferences, annotations: renewAt(now + UNFINISHED_MS) };
  const holder = await templates.create({ metadata, spec: owner.spec }).catch(ignoring(409));
  // Another manager is at it.
  if (!holder) return;

  try {
    for (
      const deadline = Date.now() + COLLECT_MS;
      !(await createSecret(deps, owner, holder, login));
    ) {
      if (Date.now() > deadline)
        throw new DomainError('unavailable', "The registry's last password has yet to be removed");
      await sleep(COLLECT_POLL_MS);
    }
  } catch (error) {
    await templates.delete(holder, { evenIfChanged: true });
    throw error;
  }
  const annotations = renewAt((Date.now() + login.expiresAtMs) / 2);
  await templates.update(holder, () => ({ metadata: { annotations } }));
}

/** Keeps every login to ECR good, and its keys sealed with the newest master key. */
export async function renewEcrLogins(deps: LoginDeps, now: number): Promise<void> {
  const { templates, keyring, settings } = deps;
  for (const owner of [...templates.all()]) {
    const sealed = owner.metadata.annotations?.[AWS_KEYS];
    if (!sealed) continue;
    const fetchLogin = async () => {
      const keys = keyring.open(sealed, sealContext(owner));
      const annotations = { [AWS_KEYS]: keyring.seal(keys, sealContext(owner)) };
      const login = await fetchEcrLogin(settings, JSON.parse(keys));
      await templates.update(owner, () => ({ metadata: { annotations } }));
      return login;
    };
    await renewIfDue(deps, owner, now, fetchLogin).catch((err: unknown) => {
      log.warn({ err, login: keyOf(owner) }, 'Cannot renew a login to ECR');
    });
  }
}
