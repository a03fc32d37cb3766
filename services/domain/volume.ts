import { createHash } from 'node:crypto';
import { LABEL } from '../../crds/labels.ts';
import type { VolumeSettings } from '../../crds/settings.ts';
import type { Keyring, MasterKey } from '../platform/crypto/keyring.ts';
import { openTicket, sealTicket } from '../platform/crypto/ticket.ts';
import { parseQuantity } from '../platform/kube/quantity.ts';
import {
  createdAtMs,
  VOLUME_CLAIMS,
  type Draft,
  type KubeObject,
  type Resource,
} from '../platform/kube/resources.ts';

const TEAM = 'sandbar.dev/volume-team';
/** The UID of the team's namespace, which tells it from an earlier or a later team of that name. */
const TEAM_UID = 'sandbar.dev/volume-team-uid';
/** An operator's size for one volume, in place of its claim's. */
const SIZE = 'sandbar.dev/volume-size';
const NAME = 'sandbar.dev/volume-name';
/** Marks a volume whose root has been made writable for every user. */
export const PREPARED_ANNOTATION = 'sandbar.dev/volume-prepared';

/** A volume is a PersistentVolumeClaim in the system namespace. Its ID is the claim's UID. */
export type Volume = NonNullable<typeof VOLUME_CLAIMS.type> & {
  readonly metadata: {
    readonly labels: Record<typeof TEAM, string> & { [TEAM_UID]?: string };
    readonly annotations: Record<typeof NAME, string> & { [SIZE]?: string };
  };
};

/** The PersistentVolumeClaims that `ALL_VOLUMES` selects. */
export const VOLUMES = VOLUME_CLAIMS as Resource<Volume>;

/** The label selector for every team's volumes. */
export const ALL_VOLUMES = `${LABEL.volume}=1`;
export const teamVolumesSelector = (team: string): string => `${ALL_VOLUMES},${TEAM}=${team}`;

export const volumeIdOf = ({ metadata }: Volume): string => metadata.uid;
export const volumeNameOf = ({ metadata }: Volume): string => metadata.annotations[NAME];
export const volumeTeamOf = ({ metadata }: Volume): string => metadata.labels[TEAM];
export const isPrepared = ({ metadata }: Volume): boolean =>
  PREPARED_ANNOTATION in metadata.annotations;
/** Whether a volume exists, and is not being deleted. */
export const isLiveVolume = (volume?: Volume): volume is Volume =>
  volume !== undefined && !volume.metadata.deletionTimestamp;

/** A volume's size. */
export function volumeBytesOf({ metadata, spec }: Volume): number {
  const given = parseQuantity(metadata.annotations[SIZE] ?? 0);
  return given > 0 ? given : parseQuantity(spec?.resources?.requests?.storage ?? 0);
}

/** A team that owns volumes. */
export interface VolumeTeam {
  readonly name: string;
  /** Undefined for the admin team. */
  readonly namespace?: KubeObject;
}

/** Whether a volume with a team's name is that very team's. One with no UID is, unless it is older. */
export function isOfTeam(volume: Volume, { namespace }: VolumeTeam): boolean {
  if (!namespace) return true;
  const uid = volume.metadata.labels[TEAM_UID];
  return uid ? uid === namespace.metadata.uid : createdAtMs(volume) >= createdAtMs(namespace);
}

/**
 * The name of a new volume's claim. It follows from the team and the name, so of two creates side by
 * side Kubernetes refuses one.
 */
function volumeClaimName(team: VolumeTeam, name: string): string {
  const uid = team.namespace ? [team.namespace.metadata.uid] : [];
  const hash = createHash('sha256')
    .update(JSON.stringify([team.name, name, ...uid]))
    .digest('hex');
  return `sandbar-volume-${hash.slice(0, 40)}`;
}

/** The PersistentVolumeClaim for a new volume. */
export const newVolumeClaim = (
  namespace: string,
  team: VolumeTeam,
  name: string,
  { storageClassName, accessMode, bytes }: VolumeSettings,
): Draft<Volume> => ({
  metadata: {
    namespace,
    name: volumeClaimName(team, name),
    labels: {
      [LABEL.volume]: '1',
      [TEAM]: team.name,
      ...(team.namespace && { [TEAM_UID]: team.namespace.metadata.uid }),
    },
    annotations: { [NAME]: name },
  },
  spec: {
    storageClassName,
    accessModes: [accessMode],
    resources: { requests: { storage: `${bytes / 2 ** 20}Mi` } },
  },
});

const purposeOf = (id: string): string => `volume token ${id}`;

/**
 * The token that opens a volume's files. The caller's API key is sealed into it and checked at each
 * use, so it ends with that key's secret, whichever store has that.
 */
export const volumeToken = (
  keyring: Keyring,
  id: string,
  apiKey: string,
  untilMs: number,
): string => sealTicket(keyring, purposeOf(id), { apiKey }, untilMs);

/** The API key in a token. Undefined if the token has expired, or is not that volume's. */
export const apiKeyIn = (keyring: Keyring, id: string, token: string, now: number) =>
  openTicket<{ apiKey: string }>(keyring, purposeOf(id), token, now)?.apiKey;

/** The key that the manager shares with a volume's server. */
export const volumeServerKey = (key: MasterKey, id: string): string => key.mac('volume server', id);
