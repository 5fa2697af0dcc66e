-- Each `doc` is the JSON of a type in src/model. The other columns repeat what queries need.

CREATE TABLE settings (
    key TEXT PRIMARY KEY,
    doc TEXT NOT NULL
) STRICT;

CREATE TABLE node_groups (
    name TEXT PRIMARY KEY,
    machine_type TEXT NOT NULL,
    target INTEGER NOT NULL,
    doc TEXT NOT NULL
) STRICT;

-- A group's target and Ready nodes over time.
CREATE TABLE sizes (
    group_name TEXT NOT NULL,
    second INTEGER NOT NULL,
    target INTEGER NOT NULL,
    ready INTEGER NOT NULL,
    PRIMARY KEY (group_name, second)
) STRICT, WITHOUT ROWID;

CREATE TABLE vms (
    name TEXT PRIMARY KEY,
    group_name TEXT NOT NULL,
    zone TEXT NOT NULL,
    phase TEXT NOT NULL,
    phase_since INTEGER NOT NULL,
    provider_id TEXT NOT NULL,
    stand_in_id TEXT,
    holds_machine INTEGER NOT NULL,
    cpus INTEGER NOT NULL,
    memory INTEGER NOT NULL,
    static_address TEXT,
    trouble TEXT,
    out_of_date INTEGER NOT NULL,
    is_spare INTEGER NOT NULL,
    waits_for TEXT,
    doc TEXT NOT NULL
) STRICT;
CREATE INDEX live_vms_by_group ON vms (group_name, name) WHERE phase != 'Deleted';
CREATE INDEX live_vms_by_place ON vms (group_name, zone, phase, name, out_of_date, is_spare, provider_id)
    WHERE phase != 'Deleted';
CREATE INDEX troubled_vms ON vms (group_name, trouble, phase_since, phase, name) WHERE trouble IS NOT NULL;
CREATE INDEX vms_by_phase ON vms (phase, name);
CREATE INDEX vms_by_provider_id ON vms (provider_id);
CREATE INDEX vms_by_stand_in_id ON vms (stand_in_id) WHERE stand_in_id IS NOT NULL;
CREATE UNIQUE INDEX taken_addresses ON vms (static_address) WHERE static_address IS NOT NULL;
CREATE INDEX held_machines ON vms (zone, name) WHERE holds_machine = 1;
CREATE INDEX pending_vms ON vms (zone, waits_for) WHERE phase = 'Pending';

-- Sums over the VMs that hold a machine, which every planning pass needs. Only Deleted rows are ever deleted.
CREATE TABLE holdings (
    zone TEXT NOT NULL,
    phase TEXT NOT NULL,
    is_spare INTEGER NOT NULL,
    nodes INTEGER NOT NULL,
    cpus INTEGER NOT NULL,
    memory INTEGER NOT NULL,
    PRIMARY KEY (zone, phase, is_spare)
) STRICT, WITHOUT ROWID;

CREATE TRIGGER hold_new AFTER INSERT ON vms WHEN new.holds_machine BEGIN
    INSERT INTO holdings VALUES (new.zone, new.phase, new.is_spare, 1, new.cpus, new.memory)
    ON CONFLICT DO UPDATE SET nodes = nodes + 1, cpus = cpus + new.cpus, memory = memory + new.memory;
END;

CREATE TRIGGER hold_changed AFTER UPDATE ON vms BEGIN
    UPDATE holdings SET nodes = nodes - 1, cpus = cpus - old.cpus, memory = memory - old.memory
    WHERE old.holds_machine AND (zone, phase, is_spare) = (old.zone, old.phase, old.is_spare);
    INSERT INTO holdings SELECT new.zone, new.phase, new.is_spare, 1, new.cpus, new.memory WHERE new.holds_machine
    ON CONFLICT DO UPDATE SET nodes = nodes + 1, cpus = cpus + new.cpus, memory = memory + new.memory;
END;

CREATE TABLE vm_logs (
    vm TEXT PRIMARY KEY REFERENCES vms (name) ON DELETE CASCADE,
    log TEXT NOT NULL
) STRICT;

CREATE TABLE zones (
    name TEXT PRIMARY KEY,
    doc TEXT NOT NULL
) STRICT;

CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    time INTEGER NOT NULL,
    group_name TEXT,
    vm TEXT,
    zone TEXT,
    severity TEXT NOT NULL,
    actor TEXT NOT NULL,
    doc TEXT NOT NULL
) STRICT;
CREATE INDEX events_by_group ON events (group_name, id);
CREATE INDEX events_by_vm ON events (vm, id);
CREATE INDEX events_by_actor ON events (actor, id);
CREATE INDEX events_by_severity ON events (severity, id);

CREATE TABLE tokens (
    name TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    doc TEXT NOT NULL
) STRICT;

CREATE TABLE sessions (
    hash TEXT PRIMARY KEY,
    token_hash TEXT NOT NULL,
    expires INTEGER NOT NULL
) STRICT;

-- The answers to writes that carried an Idempotency-Key.
CREATE TABLE replies (
    actor TEXT NOT NULL,
    key TEXT NOT NULL,
    request_hash TEXT NOT NULL,
    time INTEGER NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (actor, key)
) STRICT;

CREATE TABLE deliveries (
    id INTEGER PRIMARY KEY,
    doc TEXT NOT NULL
) STRICT;

-- Alerts' episodes and the ids of scale requests.
CREATE TABLE hook_memory (
    key TEXT PRIMARY KEY,
    seen INTEGER NOT NULL,
    doc TEXT NOT NULL
) STRICT;
