// A sandbox's files. Their content is streamed, and never read here.
import { posix } from 'node:path';
import { Readable } from 'node:stream';
import { create, toBinary } from '@bufbuild/protobuf';
import { Code, ConnectError } from '@connectrpc/connect';
import { z } from 'zod';
import type { GatewayClient } from '../../domain/sandbox/gateway-client.ts';
import { DomainError } from '../../platform/errors.ts';
import { createRouter } from '../../platform/http/router.ts';
import { FILE_EXISTS, type FolderListing } from '../../protocol/api/inside.ts';
import { Filesystem, ListRequestSchema } from '../../protocol/proto/gen/filesystem_pb.ts';
import type { ConsoleDeps, ConsoleState } from '../state.ts';
import { INSIDE, visitSandbox } from './access.ts';
import { readFolderListing } from './folder-listing.ts';

const MAX_PATH_CHARS = 4000;
const LIST_ROUTE = `/${Filesystem.typeName}/${Filesystem.method.listDir.name}`;

const ListQuery = z.object({
  path: z.string().max(MAX_PATH_CHARS).default(''),
  search: z.string().max(255).default(''),
});

/** What is acted on is exactly what the audit record names. */
const PathQuery = z.object({
  path: z
    .string()
    .max(MAX_PATH_CHARS)
    .regex(/^(\/(?!\.\.?(\/|$))[^/\0]+)+$/, 'must be an absolute path below /, with no . or ..'),
});

const UploadQuery = PathQuery.extend({ overwrite: z.stringbool().default(false) });

/** The name to save a file under. Characters that hide or reorder others could disguise its type. */
const downloadNameOf = (path: string): string =>
  posix.basename(path).replace(/[\p{Cc}\p{Cf}\\]/gu, '_');

async function listFolder(
  runtime: GatewayClient,
  query: z.infer<typeof ListQuery>,
  signal: AbortSignal,
): Promise<FolderListing> {
  const { entry } = await runtime.files.stat({ path: query.path }, { signal });
  const path = posix.resolve('/', entry?.path.slice(0, MAX_PATH_CHARS) ?? query.path);
  const content = toBinary(ListRequestSchema, create(ListRequestSchema, { path }));
  const reply = await runtime.send(LIST_ROUTE, signal, { type: 'application/proto', content });
  return { path, ...(await readFolderListing(reply.body, query.search)) };
}

async function exists(runtime: GatewayClient, path: string, signal: AbortSignal): Promise<boolean> {
  try {
    await runtime.files.stat({ path }, { signal });
    return true;
  } catch (error) {
    if (ConnectError.from(error).code === Code.NotFound) return false;
    throw error;
  }
}

export const fileRoutes = (deps: ConsoleDeps) =>
  createRouter<ConsoleState>()
    .get(`${INSIDE}/files`, async (ctx) => {
      const query = ListQuery.parse(ctx.query);
      ctx.body = await visitSandbox(deps, ctx, { purpose: 'files' }, ({ runtime, signal }) =>
        listFolder(runtime, query, signal),
      );
    })
    .get(`${INSIDE}/files/content`, async (ctx) => {
      const { path } = PathQuery.parse(ctx.query);
      const { content, size } = await visitSandbox(
        deps,
        ctx,
        { purpose: 'download', target: path },
        ({ runtime }) => runtime.download(path, ctx.state.signal),
      );
      // None of the sandbox's headers pass, so a browser can only save the file.
      ctx.attachment(downloadNameOf(path));
      ctx.type = 'application/octet-stream';
      ctx.body = content;
      if (size !== undefined) ctx.length = size;
    })
    .put(`${INSIDE}/files/content`, async (ctx) => {
      const { path, overwrite } = UploadQuery.parse(ctx.query);
      const request = { purpose: 'change-files', target: `upload ${path}` } as const;
      await visitSandbox(deps, ctx, request, async ({ runtime, signal }) => {
        if (!overwrite && (await exists(runtime, path, signal)))
          throw new DomainError('conflict', `${path} exists already`, FILE_EXISTS);
        // The request outlives a failure, since its connection has to carry the error.
        const content = Readable.from(ctx.req.iterator({ destroyOnReturn: false }));
        await runtime.upload(path, content, ctx.state.signal).finally(() => {
          content.destroy();
          ctx.req.resume();
        });
      });
      ctx.status = 204;
    })
    .post(`${INSIDE}/folders`, async (ctx) => {
      const { path } = PathQuery.parse(ctx.query);
      const request = { purpose: 'change-files', target: `make ${path}` } as const;
      await visitSandbox(deps, ctx, request, ({ runtime, signal }) =>
        runtime.files.makeDir({ path }, { signal }),
      );
      ctx.status = 204;
    })
    .delete(`${INSIDE}/files`, async (ctx) => {
      const { path } = PathQuery.parse(ctx.query);
      const request = { purpose: 'change-files', target: `delete ${path}` } as const;
      await visitSandbox(deps, ctx, request, async ({ runtime, signal }) => {
        // To remove what is not there succeeds, which would hide that a name is not UTF-8.
        await runtime.files.stat({ path }, { signal });
        await runtime.files.remove({ path }, { signal: ctx.state.signal });
      });
      ctx.status = 204;
    });
