/** Every port that Sandbar listens on. Listeners, Services and policies all read it from here. */
export const PORTS = {
  manager: { api: 8080, metrics: 9902 },
  gateway: { traffic: 7788, probes: 7789, metrics: 9902 },
  controller: { webhook: 9443, probes: 8081, metrics: 8443 },
  nodeAgent: { control: 7443, probes: 8081, metrics: 9902 },
  egress: { tunnel: 7444, probes: 8081, metrics: 9902 },
  console: { web: 8090, probes: 8081, metrics: 9902 },
  sandbox: { redirect: 49981, probes: 49982, runtime: 49983, interpreter: 49999, mcp: 50005 },
  volumeServer: { content: 7445 },
  store: { s3: 8333 },
} as const;

/** Where SeaweedFS itself serves S3, behind the store's relay. */
export const STORE_LOOPBACK_PORT = 8334;
