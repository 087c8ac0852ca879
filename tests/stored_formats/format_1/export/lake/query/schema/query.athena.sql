-- Written by Standpipe. Run it after each export, which moves locations.
-- When columns were added or partitions pruned, drop the table first. Its files stay.

CREATE DATABASE IF NOT EXISTS `default`;

CREATE EXTERNAL TABLE IF NOT EXISTS `default`.`query` (
  `n` bigint
)
ROW FORMAT SERDE 'org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe'
STORED AS INPUTFORMAT 'org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat'
OUTPUTFORMAT 'org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat'
LOCATION 'file:///tmp/standpipe-format-1/export/lake/query/data/20270107T202046-e619bab5873c/';

ALTER TABLE `default`.`query` SET LOCATION 'file:///tmp/standpipe-format-1/export/lake/query/data/20270107T202046-e619bab5873c/';
