// A real OIDC provider on loopback, with a CA of its own. Its login page asks only for a name.
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { createServer } from 'node:https';
import { join } from 'node:path';
import { exportJWK, generateKeyPair, SignJWT } from 'jose';
import { Provider } from 'oidc-provider';
import { certify } from '../../support/certificates.ts';

export const CLIENT_ID = 'console';
const CLIENT_SECRET = 'hush: 100%';
const HOUR_SECONDS = 3600;

const LOGIN_PAGE = `<!doctype html><title>Log in</title>
<form><label>Name <input name="name"></label> <button>Log in</button></form>`;

/** Starts listening, with its files in `folder`. It serves OIDC once `register` has named the console. */
export async function aProvider(folder: string) {
  const { key, cert } = await certify({ commonName: 'provider', ipAddresses: ['127.0.0.1'] });
  const { privateKey } = await generateKeyPair('ES256', { extractable: true });
  const jwk = { ...(await exportJWK(privateKey)), kid: 'first', alg: 'ES256' };
  const server = createServer({ key, cert });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const issuer = `https://127.0.0.1:${server.address().port}`;
  const caFile = join(folder, 'ca.crt');
  const secretFile = join(folder, 'clientSecret');
  await Promise.all([writeFile(caFile, cert), writeFile(secretFile, `${CLIENT_SECRET}\n`)]);

  const provider = {
    issuer,
    cert,
    caFile,
    secretFile,
    /** Each person's groups, by name. One who is left out has no account. */
    groups: new Map<string, string[]>(),
    isDown: false,
    tokenSeconds: HOUR_SECONDS,
    /** What it has done: `authorization_code`, `refresh_token`, `refused` or `revoked`. */
    acts: [] as string[],
    register,
    /** A token such as a script would bring. */
    tokenFor: (name: string, groups, claims = {}, signingKey = privateKey, kid = jwk.kid) =>
      new SignJWT({
        iss: issuer,
        aud: CLIENT_ID,
        sub: name,
        email: `${name}@example.test`,
        exp: Math.floor(Date.now() / 1000) + HOUR_SECONDS,
        groups,
        ...claims,
      })
        .setProtectedHeader({ alg: 'ES256', kid })
        .sign(signingKey),
    stop: () => server.close().closeAllConnections(),
  };

  function register(redirectUris: string[]): void {
    const real = new Provider(issuer, {
      clients: [
        {
          client_id: CLIENT_ID,
          client_secret: CLIENT_SECRET,
          redirect_uris: redirectUris,
          grant_types: ['authorization_code', 'refresh_token'],
          id_token_signed_response_alg: 'ES256',
        },
      ],
      jwks: { keys: [jwk] },
      cookies: { keys: ['test'] },
      claims: { openid: ['sub'], email: ['email'], groups: ['groups'] },
      conformIdTokenClaims: false,
      pkce: { required: () => true },
      issueRefreshToken: () => true,
      // The strictest that providers are: a refresh token that is used twice ends the whole grant.
      rotateRefreshToken: true,
      features: {
        devInteractions: { enabled: false },
        revocation: { enabled: true, allowedPolicy: () => true },
      },
      ttl: {
        ...Object.fromEntries(
          ['AccessToken', 'Grant', 'Interaction', 'RefreshToken', 'Session'].map((kind) => [
            kind,
            HOUR_SECONDS,
          ]),
        ),
        IdToken: () => provider.tokenSeconds,
      },
      findAccount: (_ctx, sub) =>
        provider.groups.has(sub)
          ? {
              accountId: sub,
              claims: () => ({
                sub,
                email: `${sub}@example.test`,
                groups: provider.groups.get(sub),
              }),
            }
          : undefined,
    });
    real.on('grant.success', ({ oidc }) => provider.acts.push(oidc.params.grant_type));
    real.on('grant.error', () => provider.acts.push('refused'));
    real.on('grant.revoked', () => provider.acts.push('revoked'));

    async function logIn(request, response) {
      const accountId = new URL(request.url, issuer).searchParams.get('name');
      if (accountId === null)
        return response.setHeader('content-type', 'text/html').end(LOGIN_PAGE);
      if (!accountId)
        return real.interactionFinished(request, response, { error: 'access_denied' });
      const grant = new real.Grant({ accountId, clientId: CLIENT_ID });
      grant.addOIDCScope((await real.interactionDetails(request, response)).params.scope);
      const result = { login: { accountId }, consent: { grantId: await grant.save() } };
      await real.interactionFinished(request, response, result);
    }

    const serve = real.callback();
    server.on('request', (request, response) => {
      if (provider.isDown) response.writeHead(502).end();
      else void (request.url.startsWith('/interaction/') ? logIn : serve)(request, response);
    });
    // The manager has been asking for keys meanwhile.
    server.closeAllConnections();
  }

  return provider;
}
