// The servers that the `mcp` option can name. Their names and options are those of E2B's SDKs.
// A server gets its user's credentials, so list only a package that its makers' repository names as theirs.

/** What an option's value becomes. A bare string is the name of an environment variable. */
export type OptionUse =
  | string
  /** An argument after this one. `true` gives the flag alone, and `false` nothing. */
  | { readonly flag: string }
  /** Folders, which are made if they are missing, and are also the server's last arguments or not. */
  | { readonly folders: 'made' | 'arguments' }
  /** Nothing, and any other value is refused. */
  | { readonly only: string };

/** A server that is an npm or a PyPI package. */
export type CatalogEntry = ({ readonly npm: string } | { readonly pypi: string }) & {
  readonly version: string;
  /** It dates from before version 2 of Python's MCP SDK, and may set no upper bound on that. */
  readonly needsMcp1?: true;
  /** Debian packages with programs that it runs. */
  readonly debian?: readonly string[];
  /** @default an npm package's only program, or the one with a PyPI package's name */
  readonly program?: string;
  readonly args?: readonly string[];
  /** For its install too. */
  readonly env?: Readonly<Record<string, string>>;
  readonly options?: Readonly<Record<string, OptionUse>>;
};

const FOLDERS = { folders: 'made' } as const;

const AWS = {
  awsAccessKeyId: 'AWS_ACCESS_KEY_ID',
  awsProfile: 'AWS_PROFILE',
  awsRegion: 'AWS_REGION',
  awsSecretAccessKey: 'AWS_SECRET_ACCESS_KEY',
  awsSessionToken: 'AWS_SESSION_TOKEN',
};

const NEO4J = {
  serverAllowOrigins: 'NEO4J_MCP_SERVER_ALLOW_ORIGINS',
  serverAllowedHosts: 'NEO4J_MCP_SERVER_ALLOWED_HOSTS',
  serverHost: 'NEO4J_MCP_SERVER_HOST',
  serverPath: 'NEO4J_MCP_SERVER_PATH',
  serverPort: 'NEO4J_MCP_SERVER_PORT',
  transport: { only: 'stdio' },
};

/** Each server, by its name. */
export const CATALOG: Readonly<Record<string, CatalogEntry>> = {
  airtable: {
    npm: 'airtable-mcp-server',
    version: '1.14.0',
    options: { airtableApiKey: 'AIRTABLE_API_KEY', nodeenv: 'NODE_ENV' },
  },
  amazonBedrockAgentcore: { pypi: 'awslabs.amazon-bedrock-agentcore-mcp-server', version: '0.2.1' },
  amazonKendraIndex: {
    pypi: 'awslabs.amazon-kendra-index-mcp-server',
    version: '1.1.1',
    options: { ...AWS, kendraIndexId: 'KENDRA_INDEX_ID' },
  },
  amazonNeptune: {
    pypi: 'awslabs.amazon-neptune-mcp-server',
    version: '1.1.1',
    options: { ...AWS, neptuneEndpoint: 'NEPTUNE_ENDPOINT' },
  },
  amazonQbusinessAnonymous: {
    pypi: 'awslabs.amazon-qbusiness-anonymous-mcp-server',
    version: '0.1.1',
    options: { ...AWS, qbusinessApplicationId: 'QBUSINESS_APPLICATION_ID' },
  },
  apify: {
    npm: '@apify/actors-mcp-server',
    version: '0.16.0',
    options: { apifyToken: 'APIFY_TOKEN', tools: 'TOOLS' },
  },
  arxiv: {
    pypi: 'arxiv-mcp-server',
    version: '0.8.2',
    options: { storagePath: { flag: '--storage-path' } },
  },
  atlan: {
    pypi: 'atlan-mcp-server',
    version: '0.3.3',
    needsMcp1: true,
    options: { apiKey: 'ATLAN_API_KEY', baseUrl: 'ATLAN_BASE_URL' },
  },
  atlassian: {
    pypi: 'mcp-atlassian',
    version: '0.23.1',
    options: {
      confluenceApiToken: 'CONFLUENCE_API_TOKEN',
      confluencePersonalToken: 'CONFLUENCE_PERSONAL_TOKEN',
      confluenceUrl: 'CONFLUENCE_URL',
      confluenceUsername: 'CONFLUENCE_USERNAME',
      jiraApiToken: 'JIRA_API_TOKEN',
      jiraPersonalToken: 'JIRA_PERSONAL_TOKEN',
      jiraUrl: 'JIRA_URL',
      jiraUsername: 'JIRA_USERNAME',
    },
  },
  awsApi: {
    pypi: 'awslabs.aws-api-mcp-server',
    version: '1.5.6',
    options: { ...AWS, awsProfileName: 'AWS_API_MCP_PROFILE_NAME' },
  },
  awsAppsync: { pypi: 'awslabs.aws-appsync-mcp-server', version: '0.2.1', options: AWS },
  awsBedrockCustomModelImport: {
    pypi: 'awslabs.aws-bedrock-custom-model-import-mcp-server',
    version: '0.0.23',
    options: { ...AWS, bedrockModelImportS3Bucket: 'BEDROCK_MODEL_IMPORT_S3_BUCKET' },
  },
  awsDataprocessing: {
    pypi: 'awslabs.aws-dataprocessing-mcp-server',
    version: '0.2.2',
    options: AWS,
  },
  awsDocumentation: { pypi: 'awslabs.aws-documentation-mcp-server', version: '1.2.3' },
  awsHealthomics: { pypi: 'awslabs.aws-healthomics-mcp-server', version: '0.1.5', options: AWS },
  awsIotSitewise: { pypi: 'awslabs.aws-iot-sitewise-mcp-server', version: '11.0.23', options: AWS },
  awsKbRetrievalServer: {
    npm: '@modelcontextprotocol/server-aws-kb-retrieval',
    version: '0.6.2',
    options: { accessKeyId: 'AWS_ACCESS_KEY_ID', awsSecretAccessKey: 'AWS_SECRET_ACCESS_KEY' },
  },
  awslabsBillingCostManagement: {
    pypi: 'awslabs.billing-cost-management-mcp-server',
    version: '0.0.42',
    options: { ...AWS, storageLensManifestLocation: 'STORAGE_LENS_MANIFEST_LOCATION' },
  },
  awslabsCloudtrail: { pypi: 'awslabs.cloudtrail-mcp-server', version: '0.1.1', options: AWS },
  awslabsCloudwatch: { pypi: 'awslabs.cloudwatch-mcp-server', version: '0.3.1', options: AWS },
  awslabsDynamodb: { pypi: 'awslabs.dynamodb-mcp-server', version: '2.1.8', options: AWS },
  awslabsElasticache: { pypi: 'awslabs.elasticache-mcp-server', version: '0.2.1', options: AWS },
  awslabsIam: { pypi: 'awslabs.iam-mcp-server', version: '1.1.2', options: AWS },
  awslabsMemcached: {
    pypi: 'awslabs.memcached-mcp-server',
    version: '1.1.1',
    options: { ...AWS, memcachedHost: 'MEMCACHED_HOST', memcachedPort: 'MEMCACHED_PORT' },
  },
  awslabsRedshift: { pypi: 'awslabs.redshift-mcp-server', version: '0.1.2', options: AWS },
  awslabsS3Tables: { pypi: 'awslabs.s3-tables-mcp-server', version: '0.1.1', options: AWS },
  awslabsTimestreamForInfluxdb: {
    pypi: 'awslabs.timestream-for-influxdb-mcp-server',
    version: '0.1.2',
    options: AWS,
  },
  awslabsValkey: {
    pypi: 'awslabs.valkey-mcp-server',
    version: '1.1.1',
    options: { ...AWS, valkeyHost: 'VALKEY_HOST', valkeyPort: 'VALKEY_PORT' },
  },
  awsLocation: { pypi: 'awslabs.aws-location-mcp-server', version: '2.1.1', options: AWS },
  awsPricing: { pypi: 'awslabs.aws-pricing-mcp-server', version: '1.1.1', options: AWS },
  azure: { npm: '@azure/mcp', version: '2.0.5', args: ['server', 'start'] },
  brave: {
    npm: '@brave/brave-search-mcp-server',
    version: '2.1.4',
    options: { apiKey: 'BRAVE_API_KEY' },
  },
  browserbase: {
    npm: '@browserbasehq/mcp-server-browserbase',
    version: '2.4.3',
    options: {
      apiKey: 'BROWSERBASE_API_KEY',
      geminiApiKey: 'GEMINI_API_KEY',
      projectId: 'BROWSERBASE_PROJECT_ID',
    },
  },
  chroma: {
    pypi: 'chroma-mcp',
    version: '0.2.6',
    needsMcp1: true,
    options: { apiKey: 'CHROMA_API_KEY' },
  },
  circleci: {
    npm: '@circleci/mcp-server-circleci',
    version: '0.20.0',
    options: { token: 'CIRCLECI_TOKEN', url: 'CIRCLECI_BASE_URL' },
  },
  clickhouse: {
    pypi: 'mcp-clickhouse',
    version: '0.7.0',
    options: {
      connectTimeout: 'CLICKHOUSE_CONNECT_TIMEOUT',
      host: 'CLICKHOUSE_HOST',
      password: 'CLICKHOUSE_PASSWORD',
      port: 'CLICKHOUSE_PORT',
      secure: 'CLICKHOUSE_SECURE',
      sendReceiveTimeout: 'CLICKHOUSE_SEND_RECEIVE_TIMEOUT',
      user: 'CLICKHOUSE_USER',
      verify: 'CLICKHOUSE_VERIFY',
    },
  },
  cloudRun: {
    npm: '@google-cloud/cloud-run-mcp',
    version: '1.10.0',
    options: { credentialsPath: 'GOOGLE_APPLICATION_CREDENTIALS' },
  },
  context7: {
    npm: '@upstash/context7-mcp',
    version: '4.1.1',
    options: { apiKey: 'CONTEXT7_API_KEY' },
  },
  couchbase: {
    pypi: 'couchbase-mcp-server',
    version: '1.0.1.post1',
    options: {
      cbBucketName: 'CB_BUCKET_NAME',
      cbConnectionString: 'CB_CONNECTION_STRING',
      cbMcpReadOnlyQueryMode: 'CB_MCP_READ_ONLY_QUERY_MODE',
      cbPassword: 'CB_PASSWORD',
      cbUsername: 'CB_USERNAME',
    },
  },
  desktopCommander: {
    npm: '@wonderwhy-er/desktop-commander',
    version: '0.2.52',
    program: 'desktop-commander',
    options: { paths: FOLDERS },
  },
  devhubCms: {
    pypi: 'devhub-cms-mcp',
    version: '0.3.0',
    needsMcp1: true,
    options: {
      devhubApiKey: 'DEVHUB_API_KEY',
      devhubApiSecret: 'DEVHUB_API_SECRET',
      url: 'DEVHUB_BASE_URL',
    },
  },
  duckduckgo: { pypi: 'duckduckgo-mcp-server', version: '0.7.0' },
  dynatrace: {
    npm: '@dynatrace-oss/dynatrace-mcp-server',
    version: '2.1.2',
    options: {
      oauthClientId: 'OAUTH_CLIENT_ID',
      oauthClientSecret: 'OAUTH_CLIENT_SECRET',
      url: 'DT_ENVIRONMENT',
    },
  },
  e2b: {
    pypi: 'e2b-mcp-server',
    version: '0.1.1',
    needsMcp1: true,
    program: 'python',
    args: ['-c', 'from e2b_mcp_server import main; main()'],
    options: { apiKey: 'E2B_API_KEY' },
  },
  effect: { npm: 'effect-mcp', version: '0.1.16' },
  elevenlabs: {
    pypi: 'elevenlabs-mcp',
    version: '0.12.2',
    options: { apiKey: 'ELEVENLABS_API_KEY', data: 'ELEVENLABS_MCP_BASE_PATH' },
  },
  everart: {
    npm: '@modelcontextprotocol/server-everart',
    version: '0.6.2',
    options: { apiKey: 'EVERART_API_KEY' },
  },
  exa: { npm: 'exa-mcp-server', version: '3.4.1', options: { apiKey: 'EXA_API_KEY' } },
  fetch: { pypi: 'mcp-server-fetch', version: '2026.10.24' },
  fibery: {
    pypi: 'fibery-mcp-server',
    version: '0.1.8',
    needsMcp1: true,
    options: { apiToken: 'FIBERY_API_TOKEN', host: 'FIBERY_HOST' },
  },
  filesystem: {
    npm: '@modelcontextprotocol/server-filesystem',
    version: '2026.8.31',
    options: { paths: { folders: 'arguments' } },
  },
  firecrawl: {
    npm: 'firecrawl-mcp',
    version: '3.26.0',
    options: {
      apiKey: 'FIRECRAWL_API_KEY',
      creditCriticalThreshold: 'FIRECRAWL_CREDIT_CRITICAL_THRESHOLD',
      creditWarningThreshold: 'FIRECRAWL_CREDIT_WARNING_THRESHOLD',
      retryBackoffFactor: 'FIRECRAWL_RETRY_BACKOFF_FACTOR',
      retryDelay: 'FIRECRAWL_RETRY_INITIAL_DELAY',
      retryMax: 'FIRECRAWL_RETRY_MAX_ATTEMPTS',
      retryMaxDelay: 'FIRECRAWL_RETRY_MAX_DELAY',
      url: 'FIRECRAWL_API_URL',
    },
  },
  git: { pypi: 'mcp-server-git', version: '2026.10.19', options: { paths: FOLDERS } },
  github: {
    npm: '@modelcontextprotocol/server-github',
    version: '2025.4.8',
    options: { personalAccessToken: 'GITHUB_PERSONAL_ACCESS_TOKEN' },
  },
  githubChat: {
    pypi: 'github-chat-mcp',
    version: '0.1.0',
    needsMcp1: true,
    options: { githubApiKey: 'GITHUB_API_KEY' },
  },
  gitlab: {
    npm: '@modelcontextprotocol/server-gitlab',
    version: '2025.4.25',
    options: { personalAccessToken: 'GITLAB_PERSONAL_ACCESS_TOKEN', url: 'GITLAB_API_URL' },
  },
  googleMaps: {
    npm: '@modelcontextprotocol/server-google-maps',
    version: '0.6.2',
    options: { googleMapsApiKey: 'GOOGLE_MAPS_API_KEY' },
  },
  heroku: { npm: '@heroku/mcp-server', version: '1.2.8', options: { apiKey: 'HEROKU_API_KEY' } },
  hostinger: {
    npm: 'hostinger-api-mcp',
    version: '1.63.2',
    program: 'hostinger-api-mcp',
    options: { apitoken: 'HOSTINGER_API_TOKEN' },
  },
  hyperbrowser: {
    npm: 'hyperbrowser-mcp',
    version: '1.0.25',
    options: { apiKey: 'HYPERBROWSER_API_KEY' },
  },
  kagisearch: {
    pypi: 'kagimcp',
    version: '1.0.2',
    needsMcp1: true,
    options: { engine: 'KAGI_SUMMARIZER_ENGINE', kagiApiKey: 'KAGI_API_KEY' },
  },
  keboola: {
    pypi: 'keboola-mcp-server',
    version: '1.105.1',
    options: { kbcStorageToken: 'KBC_STORAGE_TOKEN', kbcWorkspaceSchema: 'KBC_WORKSPACE_SCHEMA' },
  },
  kubernetes: {
    npm: 'mcp-server-kubernetes',
    version: '4.1.7',
    debian: ['kubectl'],
    options: { configPath: 'KUBECONFIG_PATH' },
  },
  lara: {
    npm: '@translated/lara-mcp',
    version: '1.0.6',
    options: { accessKeySecret: 'LARA_ACCESS_KEY_SECRET', keyId: 'LARA_ACCESS_KEY_ID' },
  },
  line: {
    npm: '@line/line-bot-mcp-server',
    version: '0.5.0',
    options: { channelAccessToken: 'CHANNEL_ACCESS_TOKEN', userId: 'DESTINATION_USER_ID' },
  },
  mapbox: {
    npm: '@mapbox/mcp-server',
    version: '0.14.0',
    options: { accessToken: 'MAPBOX_ACCESS_TOKEN' },
  },
  mapboxDevkit: {
    npm: '@mapbox/mcp-devkit-server',
    version: '0.8.2',
    options: { mapboxAccessToken: 'MAPBOX_ACCESS_TOKEN' },
  },
  markitdown: { pypi: 'markitdown-mcp', version: '0.0.1a8', options: { paths: FOLDERS } },
  memory: { npm: '@modelcontextprotocol/server-memory', version: '2026.8.31' },
  metabase: {
    npm: '@easecloudio/mcp-metabase-server',
    version: '1.3.0',
    options: {
      apiKey: 'METABASE_API_KEY',
      metabaseurl: 'METABASE_URL',
      metabaseusername: 'METABASE_USERNAME',
      password: 'METABASE_PASSWORD',
    },
  },
  mongodb: {
    npm: 'mongodb-mcp-server',
    version: '3.0.4',
    options: { mdbMcpConnectionString: 'MDB_MCP_CONNECTION_STRING' },
  },
  n8n: {
    npm: 'n8n-mcp',
    version: '2.87.0',
    env: { MCP_MODE: 'stdio' },
    options: { apiKey: 'N8N_API_KEY', apiUrl: 'N8N_API_URL' },
  },
  neo4jCloudAuraApi: {
    pypi: 'mcp-neo4j-aura-manager',
    version: '0.4.8',
    needsMcp1: true,
    options: {
      ...NEO4J,
      clientId: 'NEO4J_AURA_CLIENT_ID',
      neo4jAuraClientSecret: 'NEO4J_AURA_CLIENT_SECRET',
    },
  },
  neo4jCypher: {
    pypi: 'mcp-neo4j-cypher',
    version: '0.6.0',
    needsMcp1: true,
    options: {
      ...NEO4J,
      database: 'NEO4J_DATABASE',
      namespace: 'NEO4J_NAMESPACE',
      neo4jPassword: 'NEO4J_PASSWORD',
      readOnly: 'NEO4J_READ_ONLY',
      readTimeout: 'NEO4J_READ_TIMEOUT',
      responseTokenLimit: 'NEO4J_RESPONSE_TOKEN_LIMIT',
      schemaSampleSize: 'NEO4J_SCHEMA_SAMPLE_SIZE',
      url: 'NEO4J_URL',
      username: 'NEO4J_USERNAME',
    },
  },
  neo4jDataModeling: {
    pypi: 'mcp-neo4j-data-modeling',
    version: '0.8.2',
    needsMcp1: true,
    options: NEO4J,
  },
  neo4jMemory: {
    pypi: 'mcp-neo4j-memory',
    version: '0.4.5',
    needsMcp1: true,
    options: {
      ...NEO4J,
      database: 'NEO4J_DATABASE',
      neo4jPassword: 'NEO4J_PASSWORD',
      url: 'NEO4J_URL',
      username: 'NEO4J_USERNAME',
    },
  },
  neon: {
    npm: '@neondatabase/mcp-server-neon',
    version: '0.6.5',
    options: { apiKey: { flag: 'start' } },
  },
  nextDevtools: { npm: 'next-devtools-mcp', version: '0.4.0' },
  notion: {
    npm: '@notionhq/notion-mcp-server',
    version: '2.5.2',
    options: { internalIntegrationToken: 'NOTION_TOKEN' },
  },
  obsidian: { pypi: 'mcp-obsidian', version: '0.2.3', options: { apiKey: 'OBSIDIAN_API_KEY' } },
  openbnbAirbnb: { npm: '@openbnb/mcp-server-airbnb', version: '0.3.0' },
  opik: {
    pypi: 'opik-mcp',
    version: '3.0.7',
    options: { apiBaseUrl: 'OPIK_URL', apiKey: 'OPIK_API_KEY', workspaceName: 'OPIK_WORKSPACE' },
  },
  oxylabs: {
    pypi: 'oxylabs-mcp',
    version: '0.10.0',
    options: { password: 'OXYLABS_PASSWORD', username: 'OXYLABS_USERNAME' },
  },
  paperSearch: { pypi: 'paper-search-mcp', version: '0.1.4', needsMcp1: true },
  perplexityAsk: {
    npm: '@perplexity-ai/mcp-server',
    version: '1.2.1',
    options: { perplexityApiKey: 'PERPLEXITY_API_KEY' },
  },
  playwright: {
    npm: '@executeautomation/playwright-mcp-server',
    version: '1.0.12',
    debian: ['chromium'],
    env: { CHROME_EXECUTABLE_PATH: '/usr/bin/chromium', PLAYWRIGHT_SKIP_BROWSER_DOWNLOAD: '1' },
    options: { data: FOLDERS },
  },
  postman: {
    npm: '@postman/postman-mcp-server',
    version: '2.13.0',
    options: { apiKey: 'POSTMAN_API_KEY' },
  },
  prometheus: {
    pypi: 'prometheus-mcp-server',
    version: '1.6.2',
    options: { prometheusUrl: 'PROMETHEUS_URL' },
  },
  proxmox: {
    pypi: 'proxmox-mcp-server',
    version: '1.4.4',
    options: {
      host: 'PROXMOX_HOST',
      password: 'PROXMOX_PASSWORD',
      port: 'PROXMOX_PORT',
      timeout: 'PROXMOX_TIMEOUT',
      tokenName: 'PROXMOX_TOKEN_NAME',
      tokenValue: 'PROXMOX_TOKEN_VALUE',
      user: 'PROXMOX_USER',
      verifySsl: 'PROXMOX_VERIFY_SSL',
    },
  },
  puppeteer: {
    npm: '@modelcontextprotocol/server-puppeteer',
    version: '2025.5.12',
    debian: ['chromium'],
    env: {
      DOCKER_CONTAINER: 'true',
      PUPPETEER_EXECUTABLE_PATH: '/usr/bin/chromium',
      PUPPETEER_SKIP_DOWNLOAD: 'true',
    },
  },
  redis: {
    pypi: 'redis-mcp-server',
    version: '0.5.1',
    options: {
      caCerts: 'REDIS_SSL_CA_CERTS',
      caPath: 'REDIS_SSL_CA_PATH',
      certReqs: 'REDIS_SSL_CERT_REQS',
      clusterMode: { flag: '--cluster-mode' },
      host: { flag: '--host' },
      port: { flag: '--port' },
      pwd: 'REDIS_PWD',
      ssl: { flag: '--ssl' },
      sslCertfile: 'REDIS_SSL_CERTFILE',
      sslKeyfile: 'REDIS_SSL_KEYFILE',
      username: 'REDIS_USERNAME',
    },
  },
  ref: { npm: 'ref-tools-mcp', version: '3.0.3', options: { apiKey: 'REF_API_KEY' } },
  scrapegraph: {
    pypi: 'scrapegraph-mcp',
    version: '1.0.1',
    needsMcp1: true,
    options: { sgaiApiKey: 'SGAI_API_KEY' },
  },
  sentry: {
    pypi: 'mcp-server-sentry',
    version: '2025.1.14',
    needsMcp1: true,
    options: { authToken: 'SENTRY_TOKEN' },
  },
  sequentialthinking: {
    npm: '@modelcontextprotocol/server-sequential-thinking',
    version: '2026.8.31',
  },
  singlestore: {
    pypi: 'singlestore-mcp-server',
    version: '0.4.19',
    needsMcp1: true,
    args: ['start'],
    options: { mcpApiKey: 'MCP_API_KEY' },
  },
  slack: {
    npm: '@modelcontextprotocol/server-slack',
    version: '2025.4.25',
    options: {
      botToken: 'SLACK_BOT_TOKEN',
      channelIds: 'SLACK_CHANNEL_IDS',
      teamId: 'SLACK_TEAM_ID',
    },
  },
  smartbear: {
    npm: '@smartbear/mcp',
    version: '0.41.0',
    options: {
      apiHubApiKey: 'SWAGGER_API_KEY',
      bugsnagApiKey: 'BUGSNAG_PROJECT_API_KEY',
      bugsnagAuthToken: 'BUGSNAG_AUTH_TOKEN',
      bugsnagEndpoint: 'BUGSNAG_ENDPOINT',
      pactBrokerBaseUrl: 'PACT_BROKER_BASE_URL',
      pactBrokerPassword: 'PACT_BROKER_PASSWORD',
      pactBrokerToken: 'PACT_BROKER_TOKEN',
      pactBrokerUsername: 'PACT_BROKER_USERNAME',
      reflectApiToken: 'REFLECT_API_TOKEN',
    },
  },
  sqlite: {
    pypi: 'mcp-server-sqlite',
    version: '2025.4.25',
    needsMcp1: true,
    args: ['--db-path', 'db.sqlite'],
  },
  stackhawk: {
    pypi: 'stackhawk-mcp',
    version: '1.2.4',
    needsMcp1: true,
    options: { apiKey: 'STACKHAWK_API_KEY' },
  },
  stripe: { npm: '@stripe/mcp', version: '0.3.3', options: { secretKey: 'STRIPE_SECRET_KEY' } },
  tavily: { npm: 'tavily-mcp', version: '0.2.22', options: { apiKey: 'TAVILY_API_KEY' } },
  temporal: {
    pypi: 'temporal-mcp-server',
    version: '1.12.0',
    options: {
      apiKey: 'TEMPORAL_API_KEY',
      temporalHost: 'TEMPORAL_HOST',
      temporalNamespace: 'TEMPORAL_NAMESPACE',
      temporalTlsClientCertPath: 'TEMPORAL_TLS_CLIENT_CERT_PATH',
      temporalTlsClientKeyPath: 'TEMPORAL_TLS_CLIENT_KEY_PATH',
      temporalTlsEnabled: 'TEMPORAL_TLS_ENABLED',
    },
  },
  time: { pypi: 'mcp-server-time', version: '2026.10.19' },
  webflow: { npm: 'webflow-mcp-server', version: '1.0.0', options: { token: 'WEBFLOW_TOKEN' } },
  wikipedia: { pypi: 'wikipedia-mcp', version: '2.0.1', needsMcp1: true },
  wolframAlpha: {
    pypi: 'mcp-wolfram-alpha',
    version: '0.2.1',
    needsMcp1: true,
    options: { wolframApiKey: 'WOLFRAM_API_KEY' },
  },
  zscaler: {
    pypi: 'zscaler-mcp',
    version: '0.15.4',
    options: {
      disabledServices: 'ZSCALER_MCP_DISABLED_SERVICES',
      disabledTools: 'ZSCALER_MCP_DISABLED_TOOLS',
      skipConfirmations: 'ZSCALER_MCP_SKIP_CONFIRMATIONS',
      writeEnabled: 'ZSCALER_MCP_WRITE_ENABLED',
      writeTools: 'ZSCALER_MCP_WRITE_TOOLS',
      zscalerClientId: 'ZSCALER_CLIENT_ID',
      zscalerClientSecret: 'ZSCALER_CLIENT_SECRET',
      zscalerCloud: 'ZSCALER_CLOUD',
      zscalerCustomerId: 'ZSCALER_CUSTOMER_ID',
      zscalerVanityDomain: 'ZSCALER_VANITY_DOMAIN',
    },
  },
};
