import { useMutation, useQuery } from '@tanstack/preact-query';
import { useLocation } from 'preact-iso';
import type { SessionInfo, SignInFailure } from '../../../protocol/api/session.ts';
import { returnAddress } from '../../session/return-address.ts';
import { request, withQuery } from '../api/client.ts';
import { signIn } from '../api/session.ts';
import { Brand } from '../frame/brand.tsx';
import { Button, LinkButton } from '../ui/button.tsx';
import { TextField } from '../ui/fields.tsx';
import { Card, useTitle } from '../ui/page.tsx';
import { Loaded, Notice } from '../ui/states.tsx';
import './sign-in.css';

const FAILURES = new Map<string, string>(
  Object.entries({
    unavailable: 'Single sign-on cannot be reached. Try again in a moment, or use an API key.',
    expired: 'That sign-in took too long, or began in another tab. Try again.',
    refused: "The sign-in was not confirmed. If you did not cancel it, the console's log says why.",
    'no-team': 'None of your groups belongs to a team here. Ask an admin to add one.',
    'too-large': 'You are in too many groups. Ask an admin to have the provider send fewer.',
  } satisfies Record<SignInFailure, string>),
);

function KeyForm({ returnTo, isOnlyWay }: { returnTo: string; isOnlyWay: boolean }) {
  const attempt = useMutation({ mutationFn: (apiKey: string) => signIn(apiKey, returnTo) });
  return (
    <form
      class="stack"
      onSubmit={(event) => {
        event.preventDefault();
        attempt.mutate(new FormData(event.currentTarget).get('apiKey') as string);
      }}
    >
      <TextField
        label="API key"
        name="apiKey"
        type="password"
        autocomplete="current-password"
        placeholder="e2b_…"
        required
        autofocus={isOnlyWay}
        hint={
          <>
            The same key as in <code>E2B_API_KEY</code>.
          </>
        }
      />
      {attempt.error && <Notice tone="danger">{attempt.error.message}</Notice>}
      <Button
        type="submit"
        variant={isOnlyWay ? 'primary' : 'plain'}
        busy={attempt.isPending || attempt.isSuccess}
      >
        Sign in
      </Button>
    </form>
  );
}

export function SignIn() {
  useTitle('Sign in');
  const { query } = useLocation();
  const returnTo = returnAddress(query.return, location.origin);
  const failure = FAILURES.get(query.failure ?? '');
  const session = useQuery({
    queryKey: ['/session'],
    queryFn: () => request<SessionInfo>('GET', '/session'),
  });

  return (
    <main class="centered sign-in">
      <Brand />
      <Card>
        <div class="stack">
          <h1>Sign in</h1>
          {failure && <Notice tone="danger">{failure}</Notice>}
          <Loaded query={session}>
            {({ signedIn, oidc }) => (
              <>
                {signedIn && (
                  <Notice>
                    You are signed in already. <a href={returnTo}>Continue</a>
                  </Notice>
                )}
                {oidc && (
                  <>
                    <LinkButton
                      variant="primary"
                      href={withQuery('/session/oidc', { return: returnTo })}
                    >
                      Continue with {oidc.name}
                    </LinkButton>
                    <p class="sign-in-or muted small">or</p>
                  </>
                )}
                <KeyForm returnTo={returnTo} isOnlyWay={!oidc} />
              </>
            )}
          </Loaded>
        </div>
      </Card>
    </main>
  );
}
