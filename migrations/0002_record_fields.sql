-- Records have fields that format 1 lacks. Its release would erase them, and this format's number makes it refuse.

CREATE INDEX events_by_zone ON events (zone, id);
