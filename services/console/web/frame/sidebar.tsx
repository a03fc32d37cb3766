import {
  Box,
  ChartColumn,
  GitFork,
  HardDrive,
  KeyRound,
  Layers,
  LayoutDashboard,
  type LucideIcon,
  Menu,
  Rocket,
  ScrollText,
  X,
} from 'lucide-preact';
import { useLocation } from 'preact-iso';
import { useState } from 'preact/hooks';
import { IconButton } from '../ui/button.tsx';
import { Account } from './account.tsx';
import { Brand } from './brand.tsx';

const GROUPS: { label: string; href: string; icon: LucideIcon }[][] = [
  [
    { label: 'Overview', href: '/', icon: LayoutDashboard },
    { label: 'Sandboxes', href: '/sandboxes', icon: Box },
    { label: 'Snapshots', href: '/snapshots', icon: GitFork },
    { label: 'Templates', href: '/templates', icon: Layers },
    { label: 'Volumes', href: '/volumes', icon: HardDrive },
  ],
  [
    { label: 'Keys and quotas', href: '/keys', icon: KeyRound },
    { label: 'Usage', href: '/usage', icon: ChartColumn },
    { label: 'Audit log', href: '/audit', icon: ScrollText },
  ],
  [{ label: 'Get started', href: '/start', icon: Rocket }],
];

/** The links to the pages, and the account. In a narrow window it folds into a bar. */
export function Sidebar() {
  const { path } = useLocation();
  const [isOpen, setIsOpen] = useState(false);
  const section = `/${path.split('/')[1]}`;
  return (
    <header
      class={isOpen ? 'sidebar sidebar-open' : 'sidebar'}
      onKeyDown={({ key, currentTarget }) => {
        if (key !== 'Escape' || !isOpen) return;
        setIsOpen(false);
        currentTarget.querySelector('button')?.focus();
      }}
    >
      <div class="sidebar-top">
        <Brand />
        <IconButton
          icon={isOpen ? X : Menu}
          label="Menu"
          small={false}
          aria-expanded={isOpen}
          onClick={() => setIsOpen(!isOpen)}
        />
      </div>
      <div class="sidebar-body">
        <nav aria-label="Main">
          {GROUPS.map((links, index) => (
            <ul key={index}>
              {links.map(({ label, href, icon: Icon }) => (
                <li key={href}>
                  <a
                    href={href}
                    aria-current={href === section ? 'page' : undefined}
                    onClick={() => setIsOpen(false)}
                  >
                    <Icon />
                    {label}
                  </a>
                </li>
              ))}
            </ul>
          ))}
        </nav>
        <Account />
      </div>
    </header>
  );
}
