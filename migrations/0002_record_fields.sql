-- Records have fields that format 1 lacks. Its release would erase them, and this format's number makes it refuse.

CREATE INDEX groups_by_scaler ON node_groups (doc ->> '$.definition.scaledBy');
