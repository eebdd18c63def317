# For "promtool test rules". Each alert is quiet at 55 minutes and fires at 120.
rule_files: [../chart/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'blobbus_build_info{job="b",instance="a"}', values: 1x59 stale}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BlobbusAbsent",alertstate="firing"})', eval_time: 55m}
      - {expr: 'count(ALERTS{alertname="BlobbusAbsent",alertstate="firing"})', eval_time: 120m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'blobbus_build_info{job="b",instance="a"}', values: 1x200}
      - {series: 'up{job="b",instance="b"}', values: 1x59 0x140}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BlobbusServerDown",alertstate="firing"})', eval_time: 55m}
      - {expr: 'count(ALERTS{alertname="BlobbusServerDown",alertstate="firing"})', eval_time: 120m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'blobbus_up{job="b",instance="a"}', values: 0x200}
      - {series: 'blobbus_up{job="b",instance="b"}', values: 1x59 0x140}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BlobbusStoreDown",alertstate="firing"})', eval_time: 55m}
      - {expr: 'count(ALERTS{alertname="BlobbusStoreDown",alertstate="firing"})', eval_time: 120m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'blobbus_lost_blobs{job="b",instance="a"}', values: 0x59 2x140}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BlobbusBlobsLost",alertstate="firing"})', eval_time: 55m}
      - {expr: 'count(ALERTS{alertname="BlobbusBlobsLost",alertstate="firing"})', eval_time: 120m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'blobbus_ledger_damaged{job="b",instance="a"}', values: 0x59 1x140}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BlobbusLedgerDamaged",alertstate="firing"})', eval_time: 55m}
      - {expr: 'count(ALERTS{alertname="BlobbusLedgerDamaged",alertstate="firing"})', eval_time: 120m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'blobbus_recovered_blobs{job="b",instance="a"}', values: 0x49 3x150}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BlobbusBlobsRecovered",alertstate="firing"})', eval_time: 55m}
      - {expr: 'count(ALERTS{alertname="BlobbusBlobsRecovered",alertstate="firing"})', eval_time: 120m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'blobbus_checksum_failures_total{job="b",instance="a"}', values: 4x89 5x110}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BlobbusBadCopies",alertstate="firing"})', eval_time: 55m}
      - {expr: 'count(ALERTS{alertname="BlobbusBadCopies",alertstate="firing"})', eval_time: 120m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'blobbus_bucket_up{job="b",instance="a"}', values: 1x59 0x140}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BlobbusBucketDegraded",alertstate="firing"})', eval_time: 55m}
      - {expr: 'count(ALERTS{alertname="BlobbusBucketDegraded",alertstate="firing"})', eval_time: 120m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'blobbus_warnings{job="b",instance="a"}', values: 0x52 1x2 0x3 1x140}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BlobbusWarnings",alertstate="firing"})', eval_time: 55m}
      - {expr: 'count(ALERTS{alertname="BlobbusWarnings",alertstate="firing"})', eval_time: 120m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'blobbus_housekeeper_present{job="b",instance="a"}', values: 1x59 0x140}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BlobbusNoHousekeeper",alertstate="firing"})', eval_time: 55m}
      - {expr: 'count(ALERTS{alertname="BlobbusNoHousekeeper",alertstate="firing"})', eval_time: 120m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'blobbus_tier_bytes{job="b",instance="a"}', values: 89x59 91x140}
      - {series: 'blobbus_tier_quota_bytes{job="b",instance="a"}', values: 100x200}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BlobbusTierNearlyFull",alertstate="firing"})', eval_time: 55m}
      - {expr: 'count(ALERTS{alertname="BlobbusTierNearlyFull",alertstate="firing"})', eval_time: 120m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'blobbus_awaiting_copy_bytes{job="b",instance="a"}', values: 79x59 81x140}
      - {series: 'blobbus_awaiting_copy_limit_bytes{job="b",instance="a"}', values: 100x200}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BlobbusCopiesBehind",alertstate="firing"})', eval_time: 55m}
      - {expr: 'count(ALERTS{alertname="BlobbusCopiesBehind",alertstate="firing"})', eval_time: 120m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'blobbus_operations_total{job="b",result="not_found"}', values: 0+100x200}
      - {series: 'blobbus_operations_total{job="b",result="full"}', values: 0x59 0+10x140}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BlobbusCallsFailing",alertstate="firing"})', eval_time: 55m}
      - {expr: 'count(ALERTS{alertname="BlobbusCallsFailing",alertstate="firing"})', eval_time: 120m, exp_samples: [{value: 1}]}
