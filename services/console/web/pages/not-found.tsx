import { Compass } from 'lucide-preact';
import { LinkButton } from '../ui/button.tsx';
import { Card, Page } from '../ui/page.tsx';
import { Empty } from '../ui/states.tsx';

export function NotFound() {
  return (
    <Page title="Page not found">
      <Card>
        <Empty
          icon={Compass}
          title="There is no page at this address"
          action={<LinkButton href="/">Go to the overview</LinkButton>}
        />
      </Card>
    </Page>
  );
}
