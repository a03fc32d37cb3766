import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { DEFAULT_PRESSURE, IsolationSettings } from '../../crds/isolation.ts';
import { NAMES } from '../../crds/names.ts';
import { PORTS } from '../../crds/ports.ts';
import { NodeAgentSettings } from '../../crds/settings.ts';
import { readJsonEntry } from '../domain/network/io/sources.ts';
import { serveProbes } from '../platform/http/listeners.ts';
import { Kube } from '../platform/kube/client.ts';
import { sharedStore } from '../platform/kube/registry.ts';
import { CONFIG_MAPS, NODES, PODS } from '../platform/kube/resources.ts';
import { Store } from '../platform/kube/store.ts';
import { aborted, runService } from '../platform/run.ts';
import { log } from '../platform/telemetry/log.ts';
import { serveMetrics } from '../platform/telemetry/metrics.ts';
import { Commits } from './commit/commit.ts';
import { connectContainerdApi } from './containerd/api.ts';
import { Containerd } from './containerd/cri.ts';
import { serveControl } from './control-server.ts';
import { createDrivers } from './drivers/choose.ts';
import { runcDriver } from './drivers/runc/driver.ts';
import { Freezer } from './freezer.ts';
import { RestoreRecords } from './in-place/record.ts';
import { InPlaceRestores } from './in-place/restore.ts';
import { CgroupLimits } from './limits/cgroup-limits.ts';
import { DiskGuard } from './limits/disk-guard.ts';
import { ForcedPauses } from './limits/forced-pauses.ts';
import { MemoryGuard } from './limits/memory-guard.ts';
import { NodeDisks, spaceAt } from './limits/node-disks.ts';
import { NodePressure, workingSetOfPod } from './limits/node-pressure.ts';
import { oomWarning } from './limits/oom-kills.ts';
import { WritePacer } from './limits/write-pacer.ts';
import { Machines } from './machine/machines.ts';
import { Criu, CRIU_FOLDER } from './memory/criu.ts';
import { CriuProcesses } from './memory/criu-processes.ts';
import { servedPods } from './metrics.ts';
import { guardAgainstFuse } from './nesting/fuse.ts';
import { prepareNesting } from './nesting/prepare.ts';
import { installSeccompProfile } from './nesting/seccomp.ts';
import { startFirewall } from './network/node-firewall.ts';
import { NODE_TOOL } from './node-tool.ts';
import { ReadingsKeeper } from './readings/keeper.ts';
import { ReadingsSpool } from './readings/spool.ts';
import { CaBundles } from './runtime-volume/ca-bundles.ts';
import { csiRoutes, serveKubelet } from './runtime-volume/csi.ts';
import { StopMarks } from './runtime-volume/stop-marks.ts';
import { RuntimeVolumes, scratchIn } from './runtime-volume/volumes.ts';
import { recordWarning } from './sandbox-events.ts';
import { SandboxMeter } from './sandbox-meter.ts';
import { Archiver } from './saved-state/archive.ts';
import { StateCache } from './saved-state/cache.ts';
import { GrantRequests } from './saved-state/grants.ts';
import { Restores } from './saved-state/restore.ts';
import { Saves } from './saved-state/save.ts';
import { StateReader } from './saved-state/state-reader.ts';
import { verbHandlers } from './verbs.ts';

await runService(NodeAgentSettings, async (settings, stopping) => {
  let registered = false;
  let serving = false;
  await serveProbes(PORTS.nodeAgent.probes, () => registered && serving);

  const { KUBELET_DIR: kubeletDir, NODE_NAME: nodeName, SYSTEM_NAMESPACE: namespace } = settings;
  const home = join(kubeletDir, 'plugins', NAMES.csiDriver);
  const tool = NODE_TOOL;
  const containerd = new Containerd(settings.CONTAINERD_SOCKET);
  const api = connectContainerdApi(settings.CONTAINERD_SOCKET);
  const drivers = createDrivers(containerd, runcDriver({ containerd, api, kubeletDir, tool }));
  const caBundles = await CaBundles.open(join(home, 'trust'));

  // Nothing waits for these watches yet: the kubelet must be served even while the API server is away.
  const kube = await Kube.connect();
  const keys = new Store(kube, CONFIG_MAPS, { namespace, name: NAMES.controlKeys });
  const trustedKeys = () => [...keys.all()].flatMap(({ data }) => Object.values(data ?? {}));
  const pods = new Store(kube, PODS, { fieldSelector: `spec.nodeName=${nodeName}` });
  const podOf = (podUid: string) => [...pods.all()].find(({ metadata }) => metadata.uid === podUid);
  const ownNode = new Store(kube, NODES, { name: nodeName });
  const startingFirewall = Promise.all([keys.sync(stopping), pods.sync(stopping)]).then(() =>
    startFirewall(settings, { kube, pods, containerd, drivers, tool, home, trustedKeys }, stopping),
  );
  startingFirewall.catch(() => {});
  ownNode.sync(stopping).catch(() => {});

  // What each sandbox gets before its command runs, and for as long as it does.
  const stopMarks = new StopMarks(pods, ownNode, containerd);
  const nodeDisks = new NodeDisks(containerd, kubeletDir);
  const cgroupLimits = new CgroupLimits(containerd, nodeDisks, podOf);
  const memory = new MemoryGuard(containerd, ({ podUid }, kills) =>
    recordWarning(kube, podOf(podUid), oomWarning(kills)),
  );
  const machines = new Machines(containerd, tool);
  const criu = new Criu(CRIU_FOLDER, join(home, 'dumps'));
  const freezer = new Freezer(
    async (volume) => (await drivers.forVolume(volume)).containersToFreeze(volume),
    (volume) => criu.awaitEarlierDump(volume),
  );
  const scratch = scratchIn(home);
  const processes = new CriuProcesses({
    containerd,
    drivers,
    freezer,
    criu,
    machines,
    tool,
    scratch,
  });
  // So that no frozen sandbox waits for the first look at the kernel.
  criu.demandSupport().catch((err: unknown) => log.warn({ err }, 'This node cannot save memory'));
  const pauses = new ForcedPauses(freezer, ({ podUid }, warning) =>
    recordWarning(kube, podOf(podUid), warning),
  );
  const disks = new DiskGuard({ containerd, api, kubeletDir, nodeDisks, pauses, freezer, podOf });
  const records = new RestoreRecords();
  const spool = await ReadingsSpool.open(join(home, 'readings-v1'));
  const readings = new ReadingsKeeper(containerd, kubeletDir, spool);
  installSeccompProfile(kubeletDir);
  const volumes = await RuntimeVolumes.open(home, join(import.meta.dirname, 'runtime'), {
    async prepare(volume) {
      const { podUid, container, restore } = volume;
      stopMarks.update(volume);
      const awaitsRestore = records.awaitsRestore(volume);
      // Before its container exists, only an init container can be asking.
      const isAwaited =
        awaitsRestore && (await containerd.containersNamed(podUid, container)).length > 0;
      // From then on the pod is in our cache.
      const admitted = startingFirewall.then((firewall) => firewall.admit(podUid));
      const [command] = await Promise.all([
        containerd.imageCommand(podUid, container),
        admitted.then(() => cgroupLimits.impose(volume)).then(() => disks.begin(volume)),
        memory.protect(volume),
        machines.start(volume),
        prepareNesting({ containerd, tool }, volume, (warning) =>
          recordWarning(kube, podOf(podUid), warning),
        ),
        processes.prepareLaunch(volume, { awaitsRestore }),
        restore && drivers.forVolume(volume).then((driver) => driver.finishRestore(volume)),
      ]);
      if (isAwaited) records.noteLaunch(volume);
      await readings.follow(volume);
      return command;
    },
    gone(volume) {
      const { podUid } = volume;
      readings.keep(volume);
      memory.forget(volume);
      machines.forget(volume);
      startingFirewall
        .then((firewall) => firewall.forget(podUid))
        .catch((err: unknown) => log.warn({ err, podUid }, 'Cannot let go of a pod'));
    },
  });
  const allVolumes = () => volumes.all();
  readings.adopt(volumes.all());
  void cgroupLimits.run(allVolumes, stopping);
  void memory.run(allVolumes, stopping);
  await machines.adopt(volumes.all());
  void machines.run(stopping);
  stopMarks.follow(allVolumes);
  void guardAgainstFuse(containerd, allVolumes, stopping);

  // Freezing, and the work that rests on it.
  await freezer.thawUnlessPaused(volumes.all());
  void disks.run(allVolumes, stopping);
  void new WritePacer({ freezer, cgroupLimits, podOf }).run(allVolumes, stopping);
  const archiver = new Archiver(tool, scratch);
  const grants = new GrantRequests();
  // It is unknown until the API server has been reached.
  let reserveShare = (): number | undefined => undefined;
  const cache = await StateCache.open(
    {
      folder: join(home, 'states'),
      maxBytes: settings.STATE_CACHE_BYTES,
      disk: () => spaceAt(home),
      reserveShare: () => reserveShare(),
    },
    stopping,
  );
  const states = new StateReader({ grants, cache });
  const configuredLimits = {
    maxBytes: settings.STATE_MAX_BYTES,
    maxFiles: settings.STATE_MAX_FILES,
  };
  const packing = { drivers, freezer, archiver, configuredLimits };
  const saves = new Saves({
    ...packing,
    nodeName,
    kubeletDir,
    containerd,
    grants,
    cache,
    processes,
    memoryInUse: (volume) => workingSetOfPod(containerd, volume),
  });
  const commits = new Commits({ ...packing, api, scratch, insecure: settings.INSECURE_REGISTRIES });
  const restores = new Restores({ kubeletDir, api, archiver, states, volumes });
  const inPlace = new InPlaceRestores({
    kubeletDir,
    containerd,
    drivers,
    archiver,
    podOf,
    processes,
    states,
    records,
    stopping,
  });

  const socketPath = join(kubeletDir, 'plugins_registry', `${NAMES.csiDriver}.sock`);
  const onRegistered = (): void => {
    registered = true;
    log.info('Registered with the kubelet');
  };
  await serveKubelet(
    socketPath,
    csiRoutes({ nodeName, socketPath, volumes, restores, inPlace, caBundles, onRegistered }),
  );

  // All from here on needs the API server.
  await caBundles.follow(kube, { namespace, names: settings.CA_CONFIG_MAPS }, volumes, stopping);
  const firewall = await startingFirewall;
  const podUids = () => volumes.all().map(({ podUid }) => podUid);
  await firewall.adopt(podUids());
  servedPods.from((gauge) => gauge.set(new Set(podUids()).size));
  const isolation = await sharedStore(
    kube,
    CONFIG_MAPS,
    { namespace, name: NAMES.isolationConfig },
    stopping,
  );
  const pressure = () =>
    readJsonEntry(isolation.all(), IsolationSettings)?.pressure ?? DEFAULT_PRESSURE;
  reserveShare = () => pressure().diskPercent / 100;
  void new NodePressure({
    containerd,
    nodeDisks,
    disks,
    pauses,
    freezer,
    podOf,
    volumes: allVolumes,
    node: () => [...ownNode.all()][0],
    settings: pressure,
  }).run(stopping);
  const meter = new SandboxMeter({
    volumes: allVolumes,
    cgroupOf: (volume, controller) => cgroupLimits.cgroupOf(volume, controller),
    diskBytesOf: (volume) => disks.lastBytesOf(volume),
  });
  await serveMetrics(PORTS.nodeAgent.metrics);
  await serveControl(
    { port: PORTS.nodeAgent.control },
    {
      trustedKeys,
      volumeOf: (podUid, container) => volumes.find(podUid, container),
      verbs: verbHandlers({
        containerd,
        drivers,
        freezer,
        pauses,
        firewall,
        grants,
        saves,
        cache,
        restores,
        inPlace,
        commits,
        processes,
        readings,
        meter,
      }),
    },
  );
  serving = true;

  await aborted(stopping);
  await rm(socketPath, { force: true });
  await freezer.thawUnlessPaused(volumes.all());
});
