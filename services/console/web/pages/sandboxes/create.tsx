import { useLocation } from 'preact-iso';
import type { TemplateInfo } from '../../../../protocol/api/templates.ts';
import { api, path, withQuery } from '../../api/client.ts';
import { useGet } from '../../api/hooks.ts';
import { FormDialog } from '../../ui/dialog.tsx';
import { Checkbox, Select, TextArea, TextField } from '../../ui/fields.tsx';
import { Loaded, Notice } from '../../ui/states.tsx';
import { parsePairs } from './pairs.ts';

const ON_TIMEOUT = [
  { value: 'kill', label: 'Kill it' },
  { value: 'pause', label: 'Pause it' },
];

/** The template that the SDKs use when given none, or else the first. */
export const usualTemplate = (templates: readonly TemplateInfo[]) =>
  (templates.find(({ templateID }) => templateID === 'base') ?? templates[0])?.templateID;

/** Asks how a new sandbox should be, creates it, and opens its page. */
export function CreateSandbox(props: {
  template?: string;
  /** The name of a volume to mount. */
  volume?: string;
  onClose: () => void;
}) {
  const { template, volume, onClose } = props;
  const { route } = useLocation();
  const templates = useGet<TemplateInfo[]>('/templates');

  async function create(form: FormData) {
    const text = (name: string) => String(form.get(name) ?? '');
    if (!text('template')) throw new Error('Choose a template.');
    const { sandboxID } = await api.post<{ sandboxID: string }>('/v2/sandboxes', {
      templateID: text('template'),
      timeout: Number(text('minutes')) * 60,
      autoPause: text('onTimeout') === 'pause',
      allow_internet_access: form.has('internet'),
      metadata: parsePairs(text('metadata'), 'Metadata'),
      envVars: parsePairs(text('envVars'), 'Environment variables'),
      volumeMounts: volume && [{ name: volume, path: text('mountPath') }],
    });
    if (volume) route(withQuery(path`/sandboxes/${sandboxID}/files`, { path: text('mountPath') }));
    else route(path`/sandboxes/${sandboxID}`);
  }

  return (
    <FormDialog title="Create a sandbox" submitLabel="Create" onSubmit={create} onClose={onClose}>
      <Loaded query={templates}>
        {(all) => {
          const chosen = template ?? usualTemplate(all);
          if (!chosen) return <Notice tone="warning">Your team has no template yet.</Notice>;
          const names = new Set([...all.map(({ templateID }) => templateID), chosen]);
          const options = [...names].map((name) => ({ value: name, label: name }));
          return (
            <Select label="Template" name="template" options={options} defaultValue={chosen} />
          );
        }}
      </Loaded>
      {volume && (
        <TextField label={`Mount ${volume} at`} name="mountPath" defaultValue="/data" required />
      )}
      <div class="field-pair">
        <TextField
          label="Timeout, in minutes"
          name="minutes"
          type="number"
          min={1}
          defaultValue="15"
          required
        />
        <Select label="When it times out" name="onTimeout" options={ON_TIMEOUT} />
      </div>
      <TextArea
        label="Metadata"
        name="metadata"
        rows={2}
        placeholder="task=review"
        hint="One name=value on each line. You can search by these."
      />
      <TextArea label="Environment variables" name="envVars" rows={2} placeholder="NAME=value" />
      <Checkbox label="Allow internet access" name="internet" defaultChecked />
    </FormDialog>
  );
}
