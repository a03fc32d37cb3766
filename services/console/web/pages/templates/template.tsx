import { Layers, Plus, Trash2 } from 'lucide-preact';
import { useLocation, useRoute } from 'preact-iso';
import { useState } from 'preact/hooks';
import type {
  RecentBuild,
  TemplateBuildInfo,
  TemplateInfo,
} from '../../../../protocol/api/templates.ts';
import { api, hasStatus, path, withQuery } from '../../api/client.ts';
import { useGet } from '../../api/hooks.ts';
import { useMe } from '../../api/me.ts';
import { useAddressQuery } from '../../ui/address.ts';
import { Button, LinkButton } from '../../ui/button.tsx';
import { confirmThen } from '../../ui/dialog.tsx';
import { Facts } from '../../ui/figures.tsx';
import { formatBytes, formatCount } from '../../ui/format.ts';
import { Card, Page } from '../../ui/page.tsx';
import { Empty, Loaded, useLastError } from '../../ui/states.tsx';
import { Time } from '../../ui/time.tsx';
import { CreateSandbox } from '../sandboxes/create.tsx';
import { BuildBadge, BuildLog, BuildTable } from './builds.tsx';
import { TemplatePool } from './pools.tsx';
import { formatSize, POLLED } from './templates.tsx';

export function Template() {
  const name = useRoute().params.name!;
  return <TemplatePage key={name} name={name} />;
}

function TemplatePage({ name }: { name: string }) {
  const { route } = useLocation();
  const { team } = useMe();
  const [query] = useAddressQuery();
  const [isCreating, setIsCreating] = useState(false);
  // A template whose first build has not succeeded has builds, and nothing else.
  const template = useGet<TemplateInfo>(path`/templates/${name}`, {}, POLLED);
  const builds = useGet<TemplateBuildInfo[]>(path`/templates/${name}/builds`, {}, POLLED);
  const info = hasStatus(template.error, 404) ? undefined : template.data;
  const isUnknown = hasStatus(useLastError(builds), 404);
  const isOwnBuild = info?.builtByTeam === team.name;

  const remove = () =>
    confirmThen({
      title: `Delete the template ${name}?`,
      description:
        'Its tags, builds and warm pool go with it, and no more sandboxes can be created from it. Those that exist run on.',
      submitLabel: 'Delete',
      onSubmit: () => api.delete(path`/templates/${name}`).then(() => route('/templates')),
    });

  return (
    <Page
      title={name}
      parent={{ label: 'Templates', href: '/templates' }}
      status={info && <BuildBadge status={info.buildStatus} />}
      actions={
        info && (
          <>
            {isOwnBuild && (
              <Button icon={Trash2} onClick={remove}>
                Delete
              </Button>
            )}
            <Button variant="primary" icon={Plus} onClick={() => setIsCreating(true)}>
              Create sandbox
            </Button>
          </>
        )
      }
    >
      {info && (
        <div class="columns">
          <Details template={info} />
          <TemplatePool template={name} />
        </div>
      )}
      {isUnknown ? (
        <Card>
          <Empty
            icon={Layers}
            title="Your team has no template of this name"
            action={<LinkButton href="/templates">View templates</LinkButton>}
          />
        </Card>
      ) : (
        (!info || isOwnBuild) && (
          <Loaded query={builds}>
            {(all) => <Builds template={name} builds={all} chosen={query.build} />}
          </Loaded>
        )
      )}
      {isCreating && <CreateSandbox template={name} onClose={() => setIsCreating(false)} />}
    </Page>
  );
}

function Details({ template }: { template: TemplateInfo }) {
  const { templateID, diskSizeMB, spawnCount, updatedAt } = template;
  return (
    <Card title="Details">
      <Facts
        items={[
          ['Size', formatSize(template)],
          ['Disk', diskSizeMB > 0 && formatBytes(diskSizeMB * 2 ** 20)],
          ['Who can use it', template.public ? 'Every team' : 'Its own team'],
          [
            'Yours now',
            <a href={withQuery('/sandboxes', { template: templateID })}>
              {formatCount(spawnCount, 'sandbox', 'sandboxes')}
            </a>,
          ],
          ['Updated', <Time value={updatedAt} />],
        ]}
      />
    </Card>
  );
}

/** The log of the chosen build, or else of the newest, and then all the builds. */
function Builds(props: { template: string; builds: TemplateBuildInfo[]; chosen?: string }) {
  const { template, builds, chosen = builds[0]?.buildID } = props;
  if (!chosen) return null;
  const rows = builds.map(({ buildID, ...build }): RecentBuild => ({
    ...build,
    id: buildID,
    templateId: template,
  }));
  return (
    <>
      <BuildLog key={chosen} template={template} build={chosen} />
      <Card title="Builds" flush>
        <BuildTable builds={rows} shown={chosen} />
      </Card>
    </>
  );
}
