// A dry run's report, and its part on the install itself.
import type { V1PersistentVolumeClaim } from '@kubernetes/client-node';
import { KINDS } from '../../../crds/index.ts';
import { NAMES } from '../../../crds/names.ts';
import type { Config } from '../../../infra/config/index.ts';
import { isMap } from '../../../infra/config/presets.ts';
import { describeObject, isCrd, ofKind, without } from '../../../infra/rollout/objects.ts';
import { relabellings } from '../../../infra/rollout/record.ts';
import { unlistedSecrets } from './profile-secrets.ts';
import { takeoverSandboxChanges, takeoverSandboxObstacles } from './sandboxes.ts';
import type { LiveObject, MigrationFinding, Survey } from './survey.ts';
import { trafficChanges } from './traffic.ts';

const OBSTACLES = 'Settle these first';

/** How many objects are shown of a list that is only for the record. */
const MAX_LISTED = 10;

/** The findings under each heading of the report. */
type Forecast = Readonly<Record<string, readonly MigrationFinding[]>>;

/** What a takeover would change, under its headings. */
export function forecastTakeover(survey: Survey, config: Config): Forecast {
  const sections = {
    'The install': installChanges(survey, config),
    Sandboxes: takeoverSandboxChanges(survey),
    Traffic: trafficChanges(survey, config),
    [OBSTACLES]: [...installObstacles(survey, config), ...takeoverSandboxObstacles(survey, config)],
  };
  return Object.fromEntries(
    Object.entries(sections).map(([heading, findings]) => [
      heading,
      findings.filter(([, subjects]) => subjects.length > 0),
    ]),
  );
}

/** Whether anything must be settled before the takeover. */
export const hasObstacles = (found: Forecast): boolean => found[OBSTACLES]!.length > 0;

/** The report's lines. */
export const formatForecast = (found: Forecast): string[] =>
  Object.entries(found).flatMap(([heading, findings]) => {
    const limit = [OBSTACLES, 'Traffic'].includes(heading) ? Infinity : MAX_LISTED;
    const lines = findings.flatMap(([text, subjects]) => [
      `  ${text}:`,
      ...subjects.slice(0, limit).map((subject) => `    ${subject}`),
      ...(subjects.length > limit ? [`    and ${subjects.length - limit} more`] : []),
    ]);
    return [heading, ...(lines.length > 0 ? lines : ['  Nothing found.']), ''];
  });

/** Whether `helm uninstall` would delete the object. */
const goesWithItsChart = ({ metadata: { annotations = {} } }: LiveObject): boolean =>
  'meta.helm.sh/release-name' in annotations && annotations['helm.sh/resource-policy'] !== 'keep';

/** The paths in `given` that a schema left out of `kept`. */
function prunedPaths(given: unknown, kept: unknown, path: string): string[] {
  if (!isMap(given) && !Array.isArray(given)) return [];
  return Object.entries(given).flatMap(([key, each]) => {
    const inKept = (kept as Record<string, unknown>)[key];
    return inKept === undefined ? [`${path}.${key}`] : prunedPaths(each, inKept, `${path}.${key}`);
  });
}

/** Where an object does not fit our CRD of its kind. */
function misfitsOf(object: LiveObject): string[] {
  const { spec, longNames } = KINDS.find(({ kind }) => kind === object.kind)!;
  const { data, error } = spec.safeParse(object.spec);
  const problems = error
    ? error.issues.map(({ path }) => `${['spec', ...path].join('.')} is not valid`)
    : prunedPaths(object.spec, data, 'spec').map((path) => `${path} would be dropped`);
  if (!longNames && object.metadata.name.length > 63) problems.push('its name is over 63 long');
  return problems.map((problem) => `${describeObject(object)}: ${problem}`);
}

/** The Secrets that the config names, and does not make. */
function namedSecrets({ keys, oidc, tokens, tracing }: Config): string[] {
  const named = [
    keys.adminKeySecret,
    keys.mysqlSecret,
    keys.masterKeySecret,
    oidc?.clientSecret,
    tracing?.headersSecret,
  ];
  return [...named, tokens.oidc?.clientSecret].flatMap((name) => name ?? []);
}

const DEFAULT_CLASS = 'storageclass.kubernetes.io/is-default-class';

/** The install's new volume claims that neither a class nor a free volume could serve. */
function unservedClaims({ wanted, existing, storageClasses, volumes }: Survey): string[] {
  return without(wanted.filter(ofKind('PersistentVolumeClaim')), existing).flatMap((claim) => {
    const name = (claim as V1PersistentVolumeClaim).spec?.storageClassName;
    const hasClass = storageClasses.some(({ metadata }) =>
      name ? metadata.name === name : metadata.annotations?.[DEFAULT_CLASS] === 'true',
    );
    const hasVolume = volumes.some(
      ({ spec }) => !spec?.claimRef && spec?.storageClassName === name,
    );
    if (hasClass || hasVolume) return [];
    return `${name ? `The StorageClass ${name}` : 'A default StorageClass'}, for ${describeObject(claim)}`;
  });
}

/** What must be settled about the install before a takeover. */
function installObstacles(survey: Survey, config: Config): MigrationFinding[] {
  const { wanted, existing, resources, secrets, unmetNeeds } = survey;
  const hasObjects = ({ spec }: LiveObject) =>
    resources.some(({ kind }) => kind === (spec as { names: { kind: string } }).names.kind);
  return [
    ['This cluster lacks what the install needs', [...unmetNeeds, ...unservedClaims(survey)]],
    ['`up` would refuse', relabellings(existing, wanted)],
    [
      '`helm uninstall` would delete these CRDs with all their objects. Save those, to apply them again',
      existing
        .filter((each) => isCrd(each) && goesWithItsChart(each) && hasObjects(each))
        .map(describeObject),
    ],
    ["These do not fit Sandbar's CRDs", resources.flatMap(misfitsOf)],
    [
      `The config names these Secrets, which are not in ${config.namespace}`,
      namedSecrets(config).filter((name) => !secrets.includes(name)),
    ],
    [
      'Requests that need these Secrets would get 403. List them in egress.secrets',
      unlistedSecrets(survey, config),
    ],
  ];
}

/** What a takeover would remove, replace and make. */
function installChanges(survey: Survey, { keys }: Config): MigrationFinding[] {
  const { wanted, existing, resources, openKruise, secrets } = survey;
  const hasKeys = secrets.includes(NAMES.keyStore) && keys.auth && !keys.mysqlSecret;
  const pools = without(wanted, without(wanted, resources));
  return [
    ['You remove these, with `helm uninstall`', openKruise.map(describeObject)],
    ['These exist, and are replaced or updated', [...existing, ...pools].map(describeObject)],
    ['These are made', without(wanted, [...existing, ...resources]).map(describeObject)],
    [
      keys.keepPlainKeys
        ? "Teams' keys are used as they are"
        : "Teams' keys are hashed, and OpenKruise can no longer read them. See keys.keepPlainKeys",
      hasKeys ? [`Secret ${NAMES.keyStore}`] : [],
    ],
  ];
}
