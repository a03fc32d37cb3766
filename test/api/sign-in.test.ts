import { describeBrowser } from './sign-in/browser.ts';
import { describeIsolation } from './sign-in/isolation.ts';
import { describePeople } from './sign-in/people.ts';
import { signInRig } from './sign-in/rig.ts';
import { describeSessions } from './sign-in/sessions.ts';

describe('signing in', () => {
  const rig = signInRig();
  describePeople(rig);
  describeSessions(rig);
  describeIsolation(rig);
  describeBrowser(rig);
});
