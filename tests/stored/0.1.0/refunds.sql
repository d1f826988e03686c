BEGIN TRANSACTION;
CREATE TABLE charges (
	idempotency_key TEXT NOT NULL, 
	payment_id TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (idempotency_key)
);
CREATE TABLE decisions (
	id INTEGER NOT NULL, 
	decision_id TEXT NOT NULL, 
	payment_id TEXT NOT NULL, 
	aside BOOLEAN NOT NULL, 
	decided_at BIGINT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE facts (
	id INTEGER NOT NULL, 
	is_event BOOLEAN NOT NULL, 
	payment_id TEXT, 
	token TEXT, 
	new_token TEXT, 
	fingerprint TEXT, 
	attempt_id TEXT, 
	provider_reference TEXT, 
	decision_id TEXT, 
	customer_id TEXT, 
	processor TEXT, 
	at BIGINT NOT NULL, 
	recorded_at BIGINT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "facts" VALUES(1,0,'own_1','pm_1',NULL,'fppm_1','ch_x000000001','ch_x000000001',NULL,'cus_1',NULL,1777888800000000,1777896000000000,'{"attempt_id":"ch_x000000001","payment_id":"own_1","payment_method_id":"pm_1","attempted_at":"2026-05-04T10:00:00Z","status":"succeeded","amount_minor":2000,"currency":"USD","customer_id":"cus_1","country":"US","network":"visa","processor":"stripe","fingerprint":"fppm_1","provider_reference":"ch_x000000001"}');
INSERT INTO "facts" VALUES(2,1,'own_1',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1777892400000000,1777896000000000,'{"event_id":"ch_x000000001:refunded:500","type":"payment_refunded","occurred_at":"2026-05-04T11:00:00Z","payment_id":"own_1","amount_minor":500,"processor":"stripe"}');
INSERT INTO "facts" VALUES(3,1,'own_1',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1777896000000000,1777896000000000,'{"event_id":"ch_x000000001:refunded:1200","type":"payment_refunded","occurred_at":"2026-05-04T12:00:00Z","payment_id":"own_1","amount_minor":700,"processor":"stripe"}');
CREATE TABLE incidents (
	payment_id TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	noticed_at BIGINT NOT NULL, 
	detail TEXT NOT NULL, 
	PRIMARY KEY (payment_id, kind)
);
CREATE TABLE intents (
	intent_id TEXT NOT NULL, 
	payment_id TEXT NOT NULL, 
	PRIMARY KEY (intent_id)
);
INSERT INTO "intents" VALUES('pi_of_own_1','own_1');
CREATE TABLE outbox (
	idempotency_key TEXT NOT NULL, 
	sender TEXT NOT NULL, 
	next_at BIGINT NOT NULL, 
	PRIMARY KEY (idempotency_key)
);
CREATE TABLE payments (
	payment_id TEXT NOT NULL, 
	decision_id TEXT NOT NULL, 
	other_token TEXT, 
	retry_at BIGINT, 
	lapses_at BIGINT, 
	overdue_at BIGINT, 
	contact_since BIGINT, 
	body TEXT NOT NULL, 
	PRIMARY KEY (payment_id)
);
CREATE TABLE policies (
	digest TEXT NOT NULL, 
	version TEXT NOT NULL, 
	first_used_at BIGINT NOT NULL, 
	text TEXT NOT NULL, 
	document TEXT NOT NULL, 
	PRIMARY KEY (digest)
);
CREATE TABLE recoup_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT recoup_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "recoup_version" VALUES('0002');
CREATE TABLE sends (
	idempotency_key TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	sent_at BIGINT NOT NULL, 
	result TEXT, 
	latency_ms FLOAT, 
	detail TEXT, 
	PRIMARY KEY (idempotency_key, number)
);
CREATE TABLE webhooks (
	webhook_id TEXT NOT NULL, 
	provider TEXT NOT NULL, 
	received_at BIGINT NOT NULL, 
	next_at BIGINT, 
	awaits TEXT, 
	error TEXT, 
	body TEXT, 
	PRIMARY KEY (webhook_id)
);
INSERT INTO "webhooks" VALUES('stripe:evt_x2','stripe',1777896000000000,NULL,NULL,NULL,NULL);
INSERT INTO "webhooks" VALUES('stripe:evt_x3','stripe',1777896000000000,NULL,NULL,NULL,NULL);
INSERT INTO "webhooks" VALUES('stripe:evt_x4','stripe',1777896000000000,NULL,NULL,NULL,NULL);
CREATE INDEX facts_payment_id ON facts (payment_id) WHERE payment_id IS NOT NULL;
CREATE INDEX facts_token ON facts (token) WHERE token IS NOT NULL;
CREATE INDEX facts_new_token ON facts (new_token) WHERE new_token IS NOT NULL;
CREATE INDEX facts_fingerprint ON facts (fingerprint) WHERE fingerprint IS NOT NULL;
CREATE INDEX facts_attempt_id ON facts (attempt_id) WHERE attempt_id IS NOT NULL;
CREATE INDEX facts_provider_reference ON facts (provider_reference) WHERE provider_reference IS NOT NULL;
CREATE INDEX facts_decision_id ON facts (decision_id) WHERE decision_id IS NOT NULL;
CREATE INDEX facts_customer_id ON facts (customer_id) WHERE customer_id IS NOT NULL;
CREATE INDEX facts_processor ON facts (processor) WHERE processor IS NOT NULL;
CREATE UNIQUE INDEX decisions_decision_id ON decisions (decision_id);
CREATE INDEX decisions_payment_id ON decisions (payment_id);
CREATE INDEX payments_other_token ON payments (other_token) WHERE other_token IS NOT NULL;
CREATE INDEX payments_retry_at ON payments (retry_at) WHERE retry_at IS NOT NULL;
CREATE INDEX payments_overdue_at ON payments (overdue_at) WHERE overdue_at IS NOT NULL;
CREATE INDEX payments_contact_since ON payments (contact_since) WHERE contact_since IS NOT NULL;
CREATE INDEX charges_payment_id ON charges (payment_id);
CREATE INDEX webhooks_next_at ON webhooks (next_at) WHERE next_at IS NOT NULL;
CREATE INDEX webhooks_awaits ON webhooks (awaits) WHERE awaits IS NOT NULL;
COMMIT;
