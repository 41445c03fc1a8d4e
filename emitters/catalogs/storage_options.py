"""Iceberg's FileIO properties, as options for `object_store.connect`."""

import time
from typing import Any

from rowline.emitters.catalogs.client import Properties
from rowline.emitters.storage import canonical, split

_UNSTATED_LIFE_SECONDS = 600
_MARGIN_SECONDS = 900

_S3_IDENTITY = {
    "access-key-id": "aws_access_key_id",
    "secret-access-key": "aws_secret_access_key",
    "session-token": "aws_session_token",
    "profile-name": "aws_profile",
    "role-arn": "aws_assume_role",
    "role-session-name": "aws_assume_role_session",
}
_AZURE_IDENTITY = {
    "adls.connection-string": "azure_connection_string",
    "adls.account-key": "azure_storage_account_key",
    "adls.sas-token": "azure_storage_sas_key",
    "adls.token": "azure_storage_token",
    "adls.tenant-id": "azure_storage_tenant_id",
    "adls.client-id": "azure_storage_client_id",
    "adls.client-secret": "azure_storage_client_secret",
}


def storage_options(location: str, *layers: Properties) -> dict[str, Any]:
    """Later layers win. The identity comes whole from one layer, since a mixture is invalid."""
    scheme, authority, _ = split(canonical(location))
    merged = {key: value for layer in layers for key, value in layer.items()}
    if scheme == "s3":
        place = _s3_place(authority, merged)
        identities = [_s3_identity(layer, kind) for layer in layers for kind in ("client", "s3")]
    elif scheme == "gs":
        place = _picked(merged, {"gcs.service.host": "google_base_url"})
        identities = [_picked(each, {"gcs.oauth2.token": "google_bearer_token"}) for each in layers]
    elif scheme in ("abfss", "wasbs", "az"):
        host = authority.partition("@")[2]
        place = _azure_place(host, merged)
        identities = [_azure_identity(host, layer) for layer in layers]
    else:
        return {}
    return place | next(filter(None, reversed(identities)), {})


def renewal_time(expiry_ms: float | None) -> float:
    """When to ask for new credentials, leaving the old ones time to finish a long read."""
    now = time.time()
    if not expiry_ms:
        return now + _UNSTATED_LIFE_SECONDS
    return expiry_ms / 1000 - min(_MARGIN_SECONDS, (expiry_ms / 1000 - now) / 2)


def _picked(properties: Properties, names: dict[str, str]) -> dict[str, Any]:
    return {option: properties[key] for key, option in names.items() if properties.get(key)}


def _is_set(properties: Properties, key: str) -> bool:
    return str(properties.get(key)).lower() == "true"


def _s3_place(bucket: str, properties: Properties) -> dict[str, Any]:
    names = {"client.region": "aws_region", "s3.region": "aws_region"}
    place = _picked(properties, names | {"s3.endpoint": "aws_endpoint"})
    if _is_set(properties, "s3.force-virtual-addressing"):
        place["aws_virtual_hosted_style_request"] = True
        if endpoint := place.get("aws_endpoint"):
            # obstore expects the bucket in such an endpoint; Iceberg's clients add it themselves.
            place["aws_endpoint"] = endpoint.replace("://", f"://{bucket}.", 1)
    return place


def _s3_identity(properties: Properties, kind: str) -> dict[str, Any]:
    if _is_set(properties, f"{kind}.anonymous"):
        return {"aws_skip_signature": True}
    return _picked(properties, {f"{kind}.{key}": name for key, name in _S3_IDENTITY.items()})


def _azure_place(host: str, properties: Properties) -> dict[str, Any]:
    place = {}
    account = host.partition(".")[0] or properties.get("adls.account-name")
    if account and not host:
        place["azure_storage_account_name"] = account
    if authority := properties.get("adls.blob-storage-authority"):
        # Arrow's rule: a leading dot makes it a suffix of the account's name.
        rest = f"{account}{authority}" if authority[0] == "." else f"{authority}/{account}"
        scheme = properties.get("adls.blob-storage-scheme", "https")
        place["azure_storage_endpoint"] = f"{scheme}://{rest}"
    return place


def _azure_identity(host: str, properties: Properties) -> dict[str, Any]:
    if _is_set(properties, "adls.anon"):
        return {"azure_skip_signature": True}
    # Catalogs vend a signature under the account's name or host.
    suffixes = (host.partition(".")[0], host)
    vended = {f"adls.sas-token.{suffix}": "azure_storage_sas_key" for suffix in suffixes}
    return _picked(properties, _AZURE_IDENTITY | vended)
