import './styles/theme.css';
import './styles/base.css';
import './styles/frame.css';
import './styles/controls.css';
import './styles/content.css';
import './styles/overlays.css';
import { QueryClientProvider } from '@tanstack/preact-query';
import { render } from 'preact';
import { LocationProvider, useLocation } from 'preact-iso';
import { SIGN_IN_PATH } from './api/client.ts';
import { queryClient } from './api/hooks.ts';
import { Frame } from './frame/frame.tsx';
import { Routes } from './routes.tsx';
import { Confirmations } from './ui/dialog.tsx';
import { Toasts } from './ui/toast.tsx';

/** The links that the router follows. The server answers the others. */
const PAGE_LINKS = /^\/(?!(api|inside|session)\b)/;

function App() {
  if (useLocation().path === SIGN_IN_PATH) return <Routes />;
  return (
    <Frame>
      <Routes />
    </Frame>
  );
}

render(
  <QueryClientProvider client={queryClient}>
    <LocationProvider scope={PAGE_LINKS}>
      <App />
      <Confirmations />
      <Toasts />
    </LocationProvider>
  </QueryClientProvider>,
  document.getElementById('app')!,
);
