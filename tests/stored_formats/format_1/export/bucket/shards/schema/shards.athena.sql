-- Written by Standpipe. Run it after each export, which moves locations.
-- When columns were added or partitions pruned, drop the table first. Its files stay.

CREATE DATABASE IF NOT EXISTS `format_1`;

CREATE EXTERNAL TABLE IF NOT EXISTS `format_1`.`shards` (
  `n` bigint,
  `visit` struct<`medium`:string,`scores`:array<bigint>>,
  `revenue` decimal(18,3)
)
PARTITIONED BY (`dt` string)
ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.avro.AvroSerDe'
WITH SERDEPROPERTIES ('avro.schema.literal' = '{"type":"record","name":"Root","fields":[{"name":"n","type":["null","long"],"default":null},{"name":"visit","type":["null",{"type":"record","name":"root.Visit","fields":[{"name":"medium","type":["null","string"],"default":null},{"name":"scores","type":["null",{"type":"array","items":["null","long"]}],"default":null}]}],"default":null},{"name":"revenue","type":["null",{"type":"bytes","logicalType":"decimal","precision":18,"scale":3}],"default":null}]}')
STORED AS INPUTFORMAT 'org.apache.hadoop.hive.ql.io.avro.AvroContainerInputFormat'
OUTPUTFORMAT 'org.apache.hadoop.hive.ql.io.avro.AvroContainerOutputFormat'
LOCATION 's3://standpipe-format-1/shards/data/';

ALTER TABLE `format_1`.`shards` ADD IF NOT EXISTS
  PARTITION (`dt` = '2026-01-01') LOCATION 's3://standpipe-format-1/shards/data/2026-01-01/20270107T202043-78602bf7943b/'
  PARTITION (`dt` = '2026-01-02') LOCATION 's3://standpipe-format-1/shards/data/2026-01-02/20270107T202045-df69b8b35de7/';

ALTER TABLE `format_1`.`shards` PARTITION (`dt` = '2026-01-02') SET LOCATION 's3://standpipe-format-1/shards/data/2026-01-02/20270107T202045-df69b8b35de7/';
