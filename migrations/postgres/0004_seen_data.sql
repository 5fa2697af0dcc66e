-- The signs of data that have been seen on each node. They are kept by name, so that they outlast a VM's record.

CREATE TABLE seen_data (node TEXT COLLATE "C" PRIMARY KEY, doc TEXT NOT NULL);

-- A record is edited as text, because PostgreSQL's JSON refuses the NUL that a guest's log may have.
INSERT INTO seen_data
    SELECT name, regexp_replace(substring(doc FROM ',"seen_volumes":(\[[^]]*\])'), '("[^"]*")', '{"matched":[\1,"1970-01-01T00:00:00Z"]}', 'g')
    FROM vms WHERE phase != 'Deleted' AND doc LIKE '%,"seen\_volumes":[%';
UPDATE vms SET doc = regexp_replace(doc, ',"seen_volumes":\[[^]]*\]', '') WHERE doc LIKE '%,"seen\_volumes":[%';

-- A counter above 0 tells an installation that has run before from a new one.
INSERT INTO settings SELECT 'counter', '{"value":1,"is_restored":false}' WHERE EXISTS (SELECT 1 FROM node_groups);

-- The records of groups and VMs have yet to get their departures. nodeherd rewrites them, and then removes this mark.
INSERT INTO settings SELECT 'old_records', 'true' WHERE EXISTS (SELECT 1 FROM node_groups) OR EXISTS (SELECT 1 FROM vms);
