// Signing in, in Chromium.
import { expect } from 'chai';
import { expectAccessibleInBothThemes, useConsole } from '../../support/console.ts';
import { until } from '../../support/until.ts';

export function describeBrowser(rig) {
  describe('in a browser @long', () => {
    const openConsole = useConsole();
    const open = (path, options?) =>
      openConsole(path, {
        apiKey: null,
        baseURL: rig.urls[0],
        ignoreHTTPSErrors: true,
        ...options,
      });
    const signOutButton = (page) => page.getByRole('button', { name: 'Sign out' });

    async function logIn(page, name, groups) {
      rig.provider.groups.set(name, groups);
      await page.getByRole('link', { name: 'Continue with Example ID' }).click();
      await page.getByLabel('Name').fill(name);
      await page.getByRole('button', { name: 'Log in' }).click();
    }

    before(async () => {
      const { buildPages } = await import('../../../scripts/build-pages.ts');
      await buildPages(rig.settings.PAGES_DIR);
    });

    it('takes an API key by keyboard, keeps it from scripts, and signs every tab out', async () => {
      const { key } = await rig.manager.newKey(rig.team);
      const page = await open('/keys?from=link');
      const field = page.getByLabel('API key');
      await field.fill('wrong');
      await field.press('Enter');
      await page.getByRole('alert').getByText('Invalid API key').waitFor();
      await expectAccessibleInBothThemes(page);

      await field.fill(key);
      await field.press('Enter');
      await page.waitForURL('/keys?from=link');
      const kept = '[document.cookie, JSON.stringify([localStorage, sessionStorage])].join()';
      expect(await page.evaluate(kept)).not.to.match(/e2b_|sandbar-session/);

      const tab = await page.context().newPage();
      await tab.goto('/keys');
      await signOutButton(tab).waitFor();
      await signOutButton(page).click();
      for (const each of [page, tab]) await each.getByLabel('API key').waitFor();
      expect(await page.context().cookies()).to.eql([]);
    });

    it('takes a person with many groups, refreshes the token, and changes the team', async () => {
      const name = '<img src=x onerror=alert(1)>';
      const groups = Array.from({ length: 200 }, () => crypto.randomUUID());
      rig.provider.tokenSeconds = 1;
      const page = await open('/keys');
      await logIn(page, name, ['dev', 'ops', ...groups]);
      await page.getByText(`${name}@example.test`).waitFor();
      expect(new URL(page.url()).pathname).to.equal('/keys');

      // Two tabs share a refresh token that works only once.
      const tab = await page.context().newPage();
      await tab.goto('/keys');
      await signOutButton(tab).waitFor();
      rig.provider.acts = [];
      await until(() => rig.provider.acts.length >= 2);
      rig.provider.tokenSeconds = 3600;
      await page.getByLabel('Your team').selectOption({ label: 'admin' });
      for (const each of [page, tab]) await each.getByText('Admin of all teams').waitFor();
      expect(new Set(rig.provider.acts)).to.eql(new Set(['refresh_token']));
    });

    it('tells a person who is in no team so', async () => {
      const page = await open('/sign-in');
      await logIn(page, 'eve', ['sales']);
      await page.getByRole('alert').getByText('None of your groups belongs to a team').waitFor();
    });
  });
}
