import type { SandboxTemplate } from '../../../crds/sandbox-template.ts';
import type { StartCommands } from '../../protocol/runtime/build.ts';
import type { QuotaLimit } from '../quota/limits.ts';
import type { Blueprint } from '../sandbox/blueprint.ts';

/** A build is `waiting` from its request until its start, and ends as `ready` or `error`. */
export const BUILD_STATUSES = ['waiting', 'building', 'ready', 'error'] as const;
export type BuildStatus = (typeof BUILD_STATUSES)[number];

/** One build of a template: what was asked for, and how far it has come. */
export interface TemplateBuild {
  readonly id: string;
  readonly team: string;
  readonly templateId: string;
  /** The template's name. */
  readonly name: string;
  /** The tags that move to this build when it succeeds. */
  readonly tags: readonly string[];
  readonly size: BuildSize;
  readonly status: BuildStatus;
  /** The step under way: `base`, `finalize`, or a step's number, from 1. */
  readonly step?: string;
  readonly failure?: BuildFailure;
  /** Set once its `BuildPlan` is stored, which hands it to the controller, and until that is deleted. */
  readonly plan?: {
    /** How many ConfigMaps hold the plan. */
    readonly parts: number;
    /** When the build times out. */
    readonly deadlineMs: number;
  };
}

export const isUnfinished = ({ status }: TemplateBuild): boolean =>
  status === 'waiting' || status === 'building';

/** The resources of a build's sandbox and of the template's. Each defaults to the base's. */
export interface BuildSize {
  readonly cpuCount?: number;
  readonly memoryMB?: number;
  readonly minFreeDiskMb?: number;
}

/** Why a build failed, and at which step. */
export interface BuildFailure {
  readonly message: string;
  readonly step?: string;
}

/** All that the controller needs to run a build. The manager has checked it, and it never changes. */
export interface BuildPlan {
  /** The API key that started the build, which owns its sandbox, with the quota that it had then. */
  readonly owner: { readonly id: string; readonly limits: readonly QuotaLimit[] };
  readonly base: BuildBase;
  readonly recipe: Recipe;
}

/** What a build's first step starts from. */
export interface BuildBase {
  /** Its line in the log, such as `FROM python:3`. */
  readonly title: string;
  readonly namespace: string;
  readonly blueprint: Blueprint;
  /** The ID of the Checkpoint that has its files, unless it is only an image. */
  readonly restoreFrom?: string;
  /**
   * The root of the cache's keys. It differs between two bases whenever their files may, or who may
   * have them. The one exception is an image's tag that has moved, which only a node can see.
   */
  readonly identity: unknown;
}

/** The instructions of a build, as a Dockerfile has them. */
export interface Recipe extends StartCommands {
  readonly from:
    | { readonly image: string; readonly login?: RegistryLogin | AwsKeys }
    | { readonly template: string };
  readonly steps: readonly BuildStep[];
  /** Runs every step, also those that are cached. */
  readonly force: boolean;
}

/** One instruction of a recipe. */
export interface BuildStep {
  readonly type: 'COPY' | 'RUN' | 'ENV' | 'WORKDIR' | 'USER';
  readonly args: readonly string[];
  /** For a COPY: the hash that its archive was uploaded under. */
  readonly filesHash?: string;
  /** Runs this step and all that follow, also if they are cached. */
  readonly force?: boolean;
}

/** The credentials for a private base image. */
export interface RegistryLogin {
  readonly username: string;
  readonly password: string;
}

/** The keys that get such credentials from Amazon ECR. */
export interface AwsKeys {
  readonly accessKeyId: string;
  readonly secretAccessKey: string;
  readonly region: string;
}

/**
 * Marks a SandboxTemplate that is never used as one, and only owns the pull Secret of a login.
 * No service may list or delete Secrets, so a login is removed by deleting its owner.
 */
export const LOGIN_OWNER_LABEL = 'sandbar.dev/registry-login';

/** The name of the pull Secret that such a SandboxTemplate owns. */
export const loginSecretOf = (owner: SandboxTemplate): string =>
  `sandbar-login-${owner.metadata.uid}`;

/** The levels of a build's log, lowest first. */
export const BUILD_LOG_LEVELS = ['debug', 'info', 'warn', 'error'] as const;

/** One line of a build's log. */
export interface BuildLogEntry {
  readonly atMs: number;
  readonly level: (typeof BUILD_LOG_LEVELS)[number];
  readonly message: string;
  readonly step: string;
}
