# Alert rules for Prometheus. Every BlobServer reports the whole installation, so
# most rules take the maximum for each scrape job.
groups:
  - name: blobbus
    rules:
      - alert: BlobbusAbsent
        expr: |
          max by (namespace, job) (last_over_time(blobbus_build_info[1d]))
          unless max by (namespace, job) (blobbus_build_info)
          or absent(last_over_time(blobbus_build_info[1d]))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No BlobServer can be scraped.
          description: Check the processes, and that Prometheus sends the HTTP token.
      - alert: BlobbusServerDown
        expr: up == 0 and on (namespace, job) blobbus_build_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A BlobServer cannot be scraped.
          description: '{{ $labels.instance }} does not answer, while other BlobServers do.'
      - alert: BlobbusStoreDown
        expr: max by (namespace, job) (blobbus_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The store or its ledger does not answer.
          description: Check NATS. A cluster needs a majority of its nodes.
      - alert: BlobbusBlobsLost
        expr: max by (namespace, job) (blobbus_lost_blobs) > 0
        labels: {severity: critical}
        annotations:
          summary: Durable blobs have no good copy.
          description: '"blobbus status" names them. Put them again, or restore a back-up.'
      - alert: BlobbusLedgerDamaged
        expr: max by (namespace, job) (blobbus_ledger_damaged) > 0
        labels: {severity: critical}
        annotations:
          summary: The ledger has lost entries.
          description: Run "blobbus status", and then "blobbus recovered".
      - alert: BlobbusBlobsRecovered
        expr: max by (namespace, job) (blobbus_recovered_blobs) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Recovered blobs wait for an operator.
          description: They are kept until you release them. Run "blobbus recovered".
      - alert: BlobbusBadCopies
        expr: sum by (namespace, job) (increase(blobbus_checksum_failures_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A copy of a blob was damaged.
          description: Run "blobbus scrub", and check the disks.
      - alert: BlobbusBucketDegraded
        expr: max by (namespace, job, bucket) (blobbus_bucket_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A bucket is down or lacks a replica.
          description: '"blobbus status" says what is wrong with {{ $labels.bucket }}.'
      - alert: BlobbusWarnings
        expr: max by (namespace, job) (blobbus_warnings) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The status has warnings, such as for a full disk.
          description: Run "blobbus status" to read them.
      - alert: BlobbusNoHousekeeper
        expr: max by (namespace, job) (blobbus_housekeeper_present) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No BlobServer does the housekeeping.
          description: Nothing expires meanwhile. Read the logs of the BlobServers.
      - alert: BlobbusTierNearlyFull
        expr: max by (namespace, job, tier) (blobbus_tier_bytes / blobbus_tier_quota_bytes) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A tier has used nine tenths of its quota.
          description: The {{ $labels.tier }} tier evicts unheld blobs, and then refuses puts. Finish old jobs, or raise the quota.
      - alert: BlobbusCopiesBehind
        expr: max by (namespace, job) (blobbus_awaiting_copy_bytes / blobbus_awaiting_copy_limit_bytes) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: HA copies are far behind.
          description: Writers wait at the limit. Check the HA buckets, the disks and the network.
      - alert: BlobbusCallsFailing
        expr: |
          sum by (namespace, job) (rate(blobbus_operations_total{result=~"unavailable|bucket_down|full|internal"}[5m]))
          / sum by (namespace, job) (rate(blobbus_operations_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than one operation in twenty fails.
          description: The dashboard shows which operations fail, and why.
