-- The signs of data that have been seen on each node. They are kept by name, so that they outlast a VM's record.

CREATE TABLE seen_data (node TEXT PRIMARY KEY, doc TEXT NOT NULL);

INSERT INTO seen_data
    SELECT name, (SELECT json_group_array(json_object('matched', json_array(value, '1970-01-01T00:00:00Z'))) FROM json_each(vms.doc, '$.seen_volumes'))
    FROM vms WHERE phase != 'Deleted' AND json_valid(doc) AND doc -> '$.seen_volumes' IS NOT NULL;
UPDATE vms SET doc = json_remove(doc, '$.seen_volumes') WHERE json_valid(doc) AND doc -> '$.seen_volumes' IS NOT NULL;

-- A counter above 0 tells an installation that has run before from a new one.
INSERT INTO settings SELECT 'counter', '{"value":1,"is_restored":false}' WHERE EXISTS (SELECT 1 FROM node_groups);

-- The records of groups and VMs have yet to get their departures. nodeherd rewrites them, and then removes this mark.
INSERT INTO settings SELECT 'old_records', 'true' WHERE EXISTS (SELECT 1 FROM node_groups) OR EXISTS (SELECT 1 FROM vms);
