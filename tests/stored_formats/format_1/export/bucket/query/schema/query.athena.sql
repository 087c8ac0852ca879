-- Written by Standpipe. Run it after each export, which moves locations.
-- When columns were added or partitions pruned, drop the table first. Its files stay.

CREATE DATABASE IF NOT EXISTS `format_1`;

CREATE EXTERNAL TABLE IF NOT EXISTS `format_1`.`query` (
  `n` bigint
)
ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.avro.AvroSerDe'
WITH SERDEPROPERTIES ('avro.schema.literal' = '{"type":"record","name":"Root","fields":[{"name":"n","type":["null","long"],"default":null}]}')
STORED AS INPUTFORMAT 'org.apache.hadoop.hive.ql.io.avro.AvroContainerInputFormat'
OUTPUTFORMAT 'org.apache.hadoop.hive.ql.io.avro.AvroContainerOutputFormat'
LOCATION 's3://standpipe-format-1/query/data/20270107T202047-f9c1bf403836/';

ALTER TABLE `format_1`.`query` SET LOCATION 's3://standpipe-format-1/query/data/20270107T202047-f9c1bf403836/';
