import { ExternalLink, Plug } from 'lucide-preact';
import type { OpenPorts } from '../../../../protocol/api/inside.ts';
import { Badge } from '../../ui/badge.tsx';
import { LinkButton } from '../../ui/button.tsx';
import { CopyButton } from '../../ui/code.tsx';
import { formatNumber } from '../../ui/format.ts';
import { Card } from '../../ui/page.tsx';
import { Empty, Loaded, Notice } from '../../ui/states.tsx';
import { Table } from '../../ui/table.tsx';
import { type TabProps, useInside } from './subject.ts';

const REFRESH_MS = 3000;

type Port = OpenPorts['items'][number];

function PortTable({ ports }: { ports: OpenPorts }) {
  const { items, total, portsNeedToken, exposesLoopback } = ports;
  const isHidden = (port: Port) => port.isLoopbackOnly && !exposesLoopback;
  const reachOf = (port: Port) => {
    if (isHidden(port)) return <Badge>Not reachable</Badge>;
    return portsNeedToken ? (
      <Badge tone="accent">Needs a token</Badge>
    ) : (
      <Badge tone="warning">Public</Badge>
    );
  };
  return (
    <>
      {portsNeedToken && items.length > 0 && (
        <Notice>
          These ports refuse a request without the sandbox's token in a header. A link cannot send
          that, so call them from your code.
        </Notice>
      )}
      {items.some(isHidden) && (
        <Notice>
          This sandbox keeps its loopback private. To be reached, a server has to listen on 0.0.0.0.
        </Notice>
      )}
      <Table
        label="Open ports"
        rows={items}
        rowKey={({ port }) => `${port}`}
        empty={
          <Empty icon={Plug} title="No open ports">
            A server shows here as soon as it listens on a TCP port.
          </Empty>
        }
        columns={[
          {
            header: 'Port',
            cell: ({ port, isLoopbackOnly }) => (
              <>
                <strong class="mono">{port}</strong>
                {isLoopbackOnly && <p class="muted small">Loopback only</p>}
              </>
            ),
          },
          {
            header: 'Listens on',
            secondary: true,
            cell: ({ addresses }) => <span class="truncate mono">{addresses.join(', ')}</span>,
          },
          {
            header: 'User',
            secondary: true,
            cell: ({ user }) => <span class="truncate">{user}</span>,
          },
          { header: 'Access', cell: reachOf },
          {
            header: 'Link',
            hideHeader: true,
            alignEnd: true,
            cell: (port) =>
              !isHidden(port) && (
                <span class="row">
                  <CopyButton text={port.url} label={`Copy the URL of port ${port.port}`} />
                  {!portsNeedToken && (
                    <LinkButton small external icon={ExternalLink} href={port.url}>
                      Open<span class="visually-hidden"> port {port.port}</span>
                    </LinkButton>
                  )}
                </span>
              ),
          },
        ]}
      />
      {total > items.length && (
        <div class="card-footer">
          The lowest {formatNumber(items.length)} of {formatNumber(total)} ports
        </div>
      )}
    </>
  );
}

export function Ports({ sandbox }: TabProps) {
  const ports = useInside<OpenPorts>(sandbox, 'ports', {}, REFRESH_MS);
  return (
    <Card flush>
      <Loaded query={ports}>{(data) => <PortTable ports={data} />}</Loaded>
    </Card>
  );
}
