from tests.access.conftest import gateway, new_tenant, operator, tenant  # noqa: F401
from tests.projections.conftest import book, cli, fresh_store, store  # noqa: F401
