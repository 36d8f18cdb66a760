from tests.access.conftest import gateway, new_tenant, operator, tenant  # noqa: F401
from tests.collector.conftest import machine  # noqa: F401
from tests.compatibility.conftest import kept  # noqa: F401
from tests.erasure.conftest import backup, lose_the_store  # noqa: F401
from tests.otlp.conftest import otlp  # noqa: F401
from tests.projections.conftest import book  # noqa: F401
