import { readFileSync } from 'node:fs';
import { expect } from 'chai';
import fc from 'fast-check';
import {
  chooseKernelspec,
  launchCommand,
  parseKernelspec,
} from '../../../services/interpreter/jupyter/kernelspec.ts';
import { decodeMessage, encodeMessage } from '../../../services/interpreter/jupyter/protocol.ts';

describe('a Jupyter message', () => {
  const request = () =>
    encodeMessage('key', { type: 'execute_request', id: 'one', content: { a: 1 } });

  it('arrives as it was sent, with the way back', () => {
    const parent = decodeMessage('key', request());
    const property = fc.property(fc.string(), fc.jsonValue(), (type, value) => {
      const route = [Buffer.from('peer')];
      const message = decodeMessage('key', [
        ...route,
        ...encodeMessage('key', { type, content: { value }, parent }),
      ]);
      expect(message).to.deep.include({ type, route, parentId: 'one' });
      expect(message!.content.toString()).to.equal(JSON.stringify({ value }));
    });
    fc.assert(property, { seed: 1 });
  });

  it('is ignored under another key', () => {
    expect(decodeMessage('other', request())).to.equal(undefined);
  });

  it('is ignored once any byte has changed or any frame is missing', () => {
    const property = fc.property(fc.nat(5), fc.nat(), (frame, offset) => {
      const frames = request().map((original) => Buffer.from(original));
      expect(decodeMessage('key', frames.toSpliced(frame, 1))).to.equal(undefined);
      frames[frame]![offset % frames[frame]!.length]! ^= 1;
      expect(decodeMessage('key', frames)).to.equal(undefined);
    });
    fc.assert(property, { seed: 1 });
  });
});

describe('a kernelspec', () => {
  const spec = (name: string, json: object) =>
    parseKernelspec(name, `/kernels/${name}`, JSON.stringify({ argv: [name], ...json }));
  const installed = [
    spec('venv', { language: 'python' }),
    spec('python', { language: 'python' }),
    spec('ir', { language: 'R' }),
    spec('broken', { argv: [] }),
  ];

  it('is chosen by name, or else by language', () => {
    expect(chooseKernelspec(installed, 'python').name).to.equal('python');
    expect(chooseKernelspec(installed, 'r').name).to.equal('ir');
  });

  it('that is missing is refused with the names of the others', () => {
    expect(() => chooseKernelspec(installed, '../ir')).to.throw('broken, ir, python, venv');
  });

  it('that is broken is refused with its path', () => {
    expect(() => chooseKernelspec(installed, 'broken')).to.throw('/kernels/broken/kernel.json');
    const property = fc.property(fc.oneof(fc.string(), fc.json()), (json) => {
      expect(parseKernelspec('k', '/k', json)).to.have.property('problem');
    });
    fc.assert(property, { seed: 1 });
  });

  it("has Jupyter's placeholders filled in", () => {
    const argv = ['{resource_dir}/run', '--file={connection_file}', '{other}'];
    const env = { PATH: '/k/bin:${PATH}', KEPT: '${UNSET}' };
    const kernel = chooseKernelspec([spec('k', { argv, env })], 'k');
    expect(launchCommand(kernel, '/$&.json', { PATH: '/bin', A: '1' })).to.eql({
      argv: ['/kernels/k/run', '--file=/$&.json', '{other}'],
      env: { PATH: '/k/bin:/bin', KEPT: '${UNSET}', A: '1' },
    });
  });
});

describe('zeromq', () => {
  it('is the same release in the image as the one whose types are checked', () => {
    const manifest = (path: string) => JSON.parse(readFileSync(path, 'utf8'));
    expect(
      manifest('services/interpreter/image/libraries/package.json').dependencies.zeromq,
    ).to.equal(manifest('package.json').devDependencies.zeromq);
  });
});
