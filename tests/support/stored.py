import sqlalchemy as sa

from ledger.rows import read_fact
from ledger.schema import facts
from serving.admission import split


def stored_facts(desk):
    """The ledger's attempts and events, read one record at a time."""
    query = sa.select(facts.c.is_event, facts.c.body).order_by(facts.c.id)
    with desk.ledger.reading() as connection:
        return split([read_fact(*row) for row in connection.execute(query)], desk.policy)


def run_data(registry, run_id):
    """A run's `params`, `metrics` and `tags`."""
    with registry.store.client() as client:
        return client.get_run(run_id).data
