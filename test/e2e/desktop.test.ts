import { createCipheriv } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { Sandbox } from '@e2b/desktop';
import { expect } from 'chai';
import WebSocket, { createWebSocketStream } from 'ws';
import { viaDomain } from '../../infra/local/index.ts';
import { temporaryPools } from '../support/cluster.ts';
import { until } from '../support/until.ts';
import { pythonWith } from './clients/python.ts';
import { send } from './gateway-client.ts';
import { shippedImage } from './images.ts';
import { forkOf } from './memory/rig.ts';

const WIDTH = 1280;
const HEIGHT = 720;
const STREAM_PORT = 6080;

const PYTHON_CLIENT = `
import httpx, struct
from e2b_desktop import Sandbox
with Sandbox.create(resolution=(800, 600), display=":3") as desktop:
    desktop.move_mouse(20, 300)
    desktop.stream.start(port=6090)
    page = httpx.get(desktop.stream.get_url())
    print(struct.unpack(">II", desktop.screenshot()[16:24]), desktop.get_cursor_position(), "noVNC" in page.text)`;

/** VNC's answer to a challenge: DES, with the bits of each byte of the password reversed. */
function vncResponse(challenge: Buffer, password: string): Buffer {
  const reversed = (byte: number) =>
    parseInt([...byte.toString(2).padStart(8, '0')].reverse().join(''), 2);
  const key = Buffer.from(password.slice(0, 8)).map(reversed);
  // Node has no plain DES, and triple DES with one key is the same.
  const des = createCipheriv('des-ede3', Buffer.concat([key, key, key]), null);
  return des.update(challenge);
}

/** Connects as noVNC does, through the Ingress. It returns the screen's size and one pixel, or `refused`. */
async function watch(desktop: Sandbox, password = '') {
  const { host, hostname, port } = new URL(desktop.stream.getUrl());
  const socket = new WebSocket(`wss://127.0.0.1:${port}/websockify`, {
    ca: readFileSync(process.env.SANDBAR_CA!),
    servername: hostname,
    headers: { host },
  });
  const stream = createWebSocketStream(socket);
  // x11vnc hangs up on a wrong password, and a failure before that shows as a missing reply.
  stream.on('error', () => {});
  const read = (bytes: number) => until<Buffer>(() => stream.read(bytes));
  try {
    stream.write(await read(12));
    const [security] = await read((await read(1))[0]);
    stream.write(Buffer.of(security));
    if (security === 2) stream.write(vncResponse(await read(16), password));
    if ((await read(4)).readUInt32BE() !== 0) return 'refused';

    stream.write(Buffer.of(1));
    const screen = await read(24);
    await read(screen.readUInt32BE(20));
    stream.write(Buffer.of(3, 0, 0, 200, 0, 200, 0, 1, 0, 1));
    const [blue, green, red] = (await read(20)).subarray(16);
    return { size: [screen.readUInt16BE(0), screen.readUInt16BE(2)], pixel: [red, green, blue] };
  } finally {
    stream.destroy();
  }
}

describe('the desktop template @long', () => {
  const createPool = temporaryPools();
  let desktop: Sandbox;
  let terminal: string;

  const windowOf = (application: string) =>
    until(async () => (await desktop.getApplicationWindows(application).catch(() => []))[0]);
  const run = async (command: string) => (await desktop.commands.run(command)).stdout;

  before(async function () {
    this.timeout('15m');
    const container = { image: await shippedImage('desktop') };
    await (await createPool({ namespace: 'default', name: 'desktop', container })).full(120_000);
    desktop = await Sandbox.create({ resolution: [WIDTH, HEIGHT], timeoutMs: 600_000 });
    await windowOf('xfdesktop');
    await desktop.launch('xfce4-terminal');
    terminal = await windowOf('xfce4-terminal');
    await until(async () => (await desktop.getCurrentWindowId()) === terminal);
  });

  it('has a screen of the size that was asked for, and takes screenshots of it', async () => {
    expect(await desktop.getScreenSize()).to.eql({ width: WIDTH, height: HEIGHT });
    const png = Buffer.from(await desktop.screenshot());
    expect([png.readUInt32BE(16), png.readUInt32BE(20)]).to.eql([WIDTH, HEIGHT]);
  });

  it('types into the window of an application that it launched', async () => {
    await desktop.write('never run');
    await desktop.press(['ctrl', 'u']);
    await desktop.write(`PS1=; printf '\\e]0;%s\\a\\e]11;#123456\\a' "Answer $((6*7))"`);
    await desktop.press('enter');
    await until(async () => expect(await desktop.getWindowTitle(terminal)).to.include('Answer 42'));
  });

  it('repeats no key that is held for long, and never blanks the screen', async () => {
    await until(async () =>
      expect(await run('xset q')).to.match(/auto repeat: +off.*timeout: +0 /s),
    );
  });

  it('streams the screen through the gateway, with no password', async () => {
    await desktop.stream.start();
    const page = await send('/vnc.html', { headers: { host: desktop.getHost(STREAM_PORT) } });
    expect(page.text).to.include('noVNC');
    const seen = { size: [WIDTH, HEIGHT], pixel: [0x12, 0x34, 0x56] };
    await until(async () => expect(await watch(desktop)).to.eql(seen));
    await desktop.stream.stop();
    await until(async () => !(await run('netstat -tln')).match(/:(5900|6080) /));
  });

  it('streams it only to who has the password, when one is required', async () => {
    await desktop.stream.start({ requireAuth: true });
    expect(await watch(desktop, 'guessing')).to.equal('refused');
    expect(await watch(desktop, desktop.stream.getAuthKey())).to.have.property('pixel');
  });

  it('keeps its windows in a fork', async () => {
    const fork = (await forkOf(desktop)) as Sandbox;
    expect(await fork.getWindowTitle(terminal)).to.include('Answer 42');
    expect((await fork.screenshot()).length).to.be.above(1000);
    await fork.kill();
  });

  it('moves, clicks, scrolls and drags', async () => {
    let events = '';
    await desktop.commands.run('stdbuf -oL xev -event button -geometry 400x300+850+100', {
      background: true,
      onStdout: (text) => void (events += text),
    });
    await run('xdotool search --sync --onlyvisible --name "^Event Tester$" windowactivate --sync');
    await desktop.leftClick(1000, 250);
    await desktop.rightClick();
    await desktop.scroll('down');
    await desktop.drag([1010, 260], [1100, 300]);
    expect(await desktop.getCursorPosition()).to.eql({ x: 1100, y: 300 });

    const releases = () =>
      [...events.matchAll(/ButtonRelease.*?root:\((.*?)\).*?button (\d)/gs)].map(
        ([, place, button]) => `${button} at ${place}`,
      );
    const expected = ['1 at 1000,250', '3 at 1000,250', '5 at 1000,250', '1 at 1100,300'];
    await until(() => expect(releases()).to.eql(expected));
  });

  it('opens a file in its application, on the one session bus', async () => {
    await desktop.files.write('list.txt', 'Tea');
    await desktop.open('list.txt');
    const editor = await windowOf('mousepad');
    await until(async () => expect(await desktop.getWindowTitle(editor)).to.include('list.txt'));
    expect(await run('pgrep --count --exact dbus-daemon')).to.equal('1\n');
  });

  it("works with Python's SDK", async () => {
    const python = await pythonWith('e2b-desktop==2.7.2');
    expect(await viaDomain([python, '-c', PYTHON_CLIENT])).to.equal('(800, 600) (20, 300) True\n');
  });
});
