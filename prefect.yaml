# One deployment for each pipeline. A spec takes the same settings as its command, with underscores
# for dashes. Check the addresses and Block names, set `active: true` on the schedules that you
# want, and run `prefect deploy --all`.
name: standpipe

# The flows come with the installed package, so there is nothing to build, push or pull.
build: null
push: null
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .

definitions:
  work_pool: &pool
    name: standpipe
  places: &places
    warehouse: bigquery://my-project
    state: gs://my-bucket/standpipe
  units: &units { brand-a: brand-a, brand-b: brand-b }
  # Triggers and schedules set only parameters beside `spec`: Prefect replaces a parameter whole.
  on_new_file: &on_new_file
    type: event
    expect: [gcs.object.finalized]
    for_each: [prefect.resource.id]
    parameters: { file: "{{ event.resource.id }}" }
  # Events can be lost, so a deployment with a trigger also looks by itself.
  sweep: &sweep { slug: sweep, cron: "*/15 * * * *", active: false }

deployments:
  - name: adobe-weekly
    description: Adobe's weekly report, from SFTP.
    entrypoint: standpipe.flows.ingest:ingest
    work_pool: *pool
    schedules: [{ slug: weekly, cron: "0 6 * * 1", timezone: UTC, active: false }]
    parameters:
      spec:
        <<: *places
        source: sftp://sftp.example.com/reports
        server_block: adobe
        table: adobe.pages
        expect_every: 8d

  - name: adobe-bucket
    description: Adobe's daily report, as soon as it is in the bucket.
    entrypoint: standpipe.flows.ingest:ingest
    work_pool: *pool
    triggers: [{ <<: *on_new_file, match: { prefect.resource.id: "gs://my-bucket/adobe/*" } }]
    schedules: [*sweep]
    parameters:
      spec:
        <<: *places
        source: gs://my-bucket/adobe/
        table: adobe.visits
        expect_every: 36h

  - name: ga-daily
    description: Google Analytics' shards, kept in step for Athena and Hive.
    entrypoint: standpipe.flows.export:export
    work_pool: *pool
    schedules: [{ slug: daily, cron: "0 9 * * *", timezone: UTC, active: false }]
    parameters:
      days: 7 # Google restates a day for up to three more
      spec:
        <<: *places
        table: analytics.ga_sessions_*
        to: s3://my-lake/ga_sessions
        glue: analytics.ga_sessions
        expect_every: 2d

  - name: inbox
    description: Files dropped as UNIT/KEY/anything.csv, each to its data extension.
    entrypoint: standpipe.flows.fanout:fanout
    work_pool: *pool
    triggers: [{ <<: *on_new_file, match: { prefect.resource.id: "gs://my-bucket/inbox/*" } }]
    schedules: [*sweep]
    parameters:
      spec:
        <<: *places
        inbox: gs://my-bucket/inbox
        to: ["*/*"] # every data extension: list only those that files may write to
        unit_blocks: *units

  - name: audience
    description: A query's rows, to one data extension in every business unit.
    entrypoint: standpipe.flows.fanout:fanout
    work_pool: *pool
    schedules: [{ slug: daily, cron: "0 7 * * *", timezone: UTC, active: false }]
    parameters:
      spec:
        <<: *places
        query: SELECT Id, Name FROM marketing.customers WHERE joined < @run_date
        to: ["*/Audience"] # every row to every unit, unless `split_by` names a column
        mode: upsert
        fresh: { marketing.customers: 24h }
        unit_blocks: *units

  - name: daily
    description: Tries every pipeline's connections and rights, and warns before a secret expires.
    entrypoint: standpipe.flows.check:check
    work_pool: *pool
    schedules: [{ slug: daily, cron: "0 5 * * *", timezone: UTC, active: false }]

  - name: kubernetes
    description: Large work of every pipeline. Without a cluster, remove this deployment.
    entrypoint: standpipe.flows.job:job
    work_pool: { name: standpipe-jobs }
