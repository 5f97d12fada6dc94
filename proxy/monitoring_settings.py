"""The settings of what watches the proxy. `Settings` inherits them."""

from pydantic import BaseModel


class MonitoringSettings(BaseModel):
    pass
