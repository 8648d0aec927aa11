"""Translates the options of s3fs, gcsfs, adlfs and pyiceberg to those of `object_store`, and chooses credentials.

Options win over the environment. If they give any credential, none is taken from elsewhere.
"""

from __future__ import annotations

import errno
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from warpquet._sources import credentials
from warpquet._sources.secrets import s3_keys_in
from warpquet._sources.translation import Translation, Untranslatable, is_true

AWS_KEYS = {"aws_access_key_id", "aws_secret_access_key", "aws_session_token"}
# Each set lets `object_store` assume a role. With a part of one, it would ask the instance instead.
AWS_ROLES = [
    {"aws_web_identity_token_file", "aws_role_arn"},
    {"aws_container_credentials_relative_uri"},
    {"aws_container_credentials_full_uri", "aws_container_authorization_token_file"},
]
GOOGLE_KEYS = {"google_service_account", "google_service_account_key", "google_application_credentials"}
AZURE_KEYS = {
    "azure_storage_account_key",
    "azure_storage_sas_key",
    "azure_storage_token",
    "azure_storage_client_secret",
}
AZURE_APPLICATION = {"azure_storage_client_id", "azure_storage_tenant_id"}
AZURE_LOGINS = {
    *("azure_federated_token_file", "azure_use_azure_cli", "azure_msi_endpoint", "azure_credential_type"),
    *("azure_storage_use_emulator", "azure_fabric_session_token", "azure_object_id", "azure_msi_resource_id"),
}


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def _runs_on(vendor: str) -> bool:
    """Elsewhere, nothing answers at the cloud's metadata address, and asking it would only time out."""
    for name in ("sys_vendor", "bios_version"):
        with suppress(OSError):
            if vendor in Path("/sys/class/dmi/id", name).read_text().lower():
                return True
    return False


def _without(options: Mapping[str, str], names: set[str]) -> dict[str, str]:
    return {name: value for name, value in options.items() if name not in names}


def translate_s3(options: Translation, root_url: str) -> None:
    options.given = {**s3_keys_in(root_url), **options.given}
    _take_s3fs_options(options)
    profile = options.take("profile", "aws_profile", "s3.profile-name", "client.profile-name")
    scheme = "http" if options.take("use_ssl") is False else "https"
    style = options.take("addressing_style", "aws_s3_addressing_style")
    is_virtual = style == "virtual" or is_true(options.take("s3.force-virtual-addressing"))
    options.take_native()

    given, environment = options.native, options.environment("AWS_")
    has_keys = not AWS_KEYS.isdisjoint(given)
    inherited = _without(environment, AWS_KEYS | {"aws_skip_signature"}) if has_keys or profile else environment
    # Not every store that imitates S3 has bulk deletes.
    native = options.native = {"aws_disable_bulk_delete": "true", **inherited, **given}
    # Each of the two has two names, which must not let the environment win.
    for first, second in [("aws_endpoint_url_s3", "aws_endpoint"), ("aws_region", "aws_default_region")]:
        values = [layer.get(name) for layer in (given, environment) for name in (first, second)]
        native.pop(first, None)
        native.pop(second, None)
        if value := next(filter(None, values), None):
            native[first] = value

    has_botocore = _is_installed("botocore")
    if profile and not has_botocore:
        raise ImportError("an AWS profile needs botocore; pip install botocore")
    if has_botocore and not {"aws_endpoint_url_s3", "aws_region"} <= native.keys():
        for name, value in credentials.aws_profile_settings(profile).items():
            native.setdefault(name, value)
    options.certificates_path = options.certificates_path or os.environ.get("AWS_CA_BUNDLE")
    _complete_s3_endpoint(
        native, root_url.rpartition("@")[2].removeprefix("s3://").removeprefix("s3a://"), scheme, is_virtual
    )

    has_static_keys = not native.keys().isdisjoint(AWS_KEYS - {"aws_session_token"})
    if "aws_skip_signature" in native or has_static_keys or _has_role(given):
        return
    if has_botocore:
        options.credentials = credentials.Botocore(profile, credentials.environment_of("AWS_"))
    elif not _has_role(native):
        if endpoint := os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT"):
            native.setdefault("aws_metadata_endpoint", endpoint.rstrip("/"))
        has_instance_role = "aws_metadata_endpoint" in native or _runs_on("amazon")
        if is_true(os.environ.get("AWS_EC2_METADATA_DISABLED")) or not has_instance_role:
            raise credentials.none_found("S3")


def _has_role(options: Mapping[str, str]) -> bool:
    return any(names <= options.keys() for names in AWS_ROLES)


def _take_s3fs_options(options: Translation) -> None:
    for name in ("client_kwargs", "config_kwargs", "s3", "s3_additional_kwargs"):
        options.unnest(name)
    options.rename("aws_skip_signature", "anon", "s3.anonymous")
    options.rename("aws_access_key_id", "key", "username", "s3.access-key-id", "client.access-key-id")
    options.rename("aws_secret_access_key", "secret", "password", "s3.secret-access-key", "client.secret-access-key")
    options.rename("aws_session_token", "s3.session-token", "client.session-token")
    options.rename("aws_region", "region_name", "s3.region", "client.region")
    options.rename("aws_endpoint", "s3.endpoint")
    options.rename("aws_request_payer", "requester_pays")
    options.rename("aws_server_side_encryption", "ServerSideEncryption")
    options.rename("aws_sse_kms_key_id", "SSEKMSKeyId")
    options.rename("proxy_url", "s3.proxy-uri")
    options.rename("connect_timeout", "s3.connect-timeout")
    options.take("max_pool_connections", "retries", "tcp_keepalive")
    if options.take("signature_version") not in (None, "s3v4", "v4"):
        raise Untranslatable
    if (verify := options.take("verify")) is False:
        options.set("allow_invalid_certificates", True)
    elif verify not in (None, True):
        options.certificates_path = os.fspath(verify)
        options.set("disable_system_certificates", True)


def _complete_s3_endpoint(native: dict[str, str], bucket: str, scheme: str, is_virtual: bool) -> None:
    endpoint = native.get("aws_endpoint_url_s3")
    if endpoint is None:
        # Amazon wants the bucket in the host's name, where its certificate allows that.
        if re.fullmatch("[a-z0-9-]+", bucket):
            native.setdefault("aws_virtual_hosted_style_request", "true")
        if bucket.endswith("--x-s3"):
            native.setdefault("aws_s3_express", "true")
    else:
        endpoint = endpoint if "://" in endpoint else f"{scheme}://{endpoint}"
        if is_virtual:
            endpoint = endpoint.replace("://", f"://{bucket}.", 1)
            native["aws_virtual_hosted_style_request"] = "true"
        native["aws_endpoint_url_s3"] = endpoint.rstrip("/")


def translate_gcs(options: Translation, root_url: str) -> None:
    options.rename("google_base_url", "endpoint_url", "gcs.service.host")
    options.rename("google_bearer_token", "gcs.oauth2.token")
    options.rename("google_skip_signature", "anon")
    options.rename("read_timeout", "requests_timeout")
    options.take("access", "consistency", "default_location")
    token = options.take("token")
    if token == "anon":
        options.set("google_skip_signature", True)
    elif isinstance(token, Mapping) and token.get("type") == "service_account":
        options.set("google_service_account_key", json.dumps(dict(token)))
    elif hasattr(token, "refresh"):
        options.credentials = credentials.GoogleAuth(token)
    elif token in ("cache", "browser", "cloud") or not isinstance(token, str | os.PathLike | None):
        raise Untranslatable
    elif token not in (None, "google_default"):
        if os.fspath(token).endswith(".json") and not os.path.exists(token):
            raise FileNotFoundError(errno.ENOENT, "The file of the storage option token does not exist", token)
        options.set("google_application_credentials" if os.path.exists(token) else "google_bearer_token", token)
    options.take_native()

    given, environment = options.native, options.environment("GOOGLE_")
    # Other programs put an account's address in this variable, and not a path.
    if not os.path.isfile(environment.get("google_service_account", "")):
        environment.pop("google_service_account", None)
    own_keys = GOOGLE_KEYS | {"google_bearer_token", "google_skip_signature"}
    has_keys = options.credentials is not None or not own_keys.isdisjoint(given)
    native = options.native = {**(_without(environment, own_keys) if has_keys else environment), **given}
    native.setdefault("google_disable_bulk_delete", "true")
    if endpoint := native.get("google_base_url") or os.environ.get("STORAGE_EMULATOR_HOST"):
        native["google_base_url"] = (endpoint if "://" in endpoint else f"http://{endpoint}").rstrip("/")

    # google-auth knows more kinds of credential files than `object_store`.
    has_static_keys = not (own_keys - {"google_application_credentials"}).isdisjoint(native)
    if options.credentials is not None or has_static_keys:
        return
    path = native.get("google_application_credentials")
    if _is_installed("google.auth") and (path or not native.get("google_base_url", "").startswith("http://")):
        options.credentials = credentials.GoogleAuth(path, credentials.environment_of("GOOGLE_"))
    elif not path:
        has_login = os.path.exists(os.path.expanduser("~/.config/gcloud/application_default_credentials.json"))
        if endpoint or not (has_login or (_runs_on("google") and not is_true(os.environ.get("NO_GCE_CHECK")))):
            native["google_bearer_token"] = ""


def translate_azure(options: Translation, root_url: str) -> None:
    connection = options.take("connection_string", "adls.connection-string")
    for name in ("account-name", "account-key", "sas-token", "tenant-id", "client-id", "client-secret", "token"):
        if (value := options.take(f"adls.{name}")) is not None:
            options.given[name.replace("-", "_")] = value
    options.rename(
        "azure_storage_endpoint", "account_host", "adls.account-host", convert=lambda host: f"https://{host}"
    )
    options.rename("connect_timeout", "connection_timeout")
    options.take("assume_container_exists")
    if (is_anonymous := options.take("anon")) is None and is_true(os.environ.get("AZURE_STORAGE_ANON")):
        is_anonymous = True
    credential = options.take("credential")
    if isinstance(credential, str):
        options.set("azure_storage_sas_key" if "sig=" in credential else "azure_storage_account_key", credential)
    elif credential is not None:
        if not hasattr(credential, "get_token") or hasattr(credential, "__aenter__"):
            raise Untranslatable
        options.credentials = credentials.AzureIdentity(credential)
    options.take_native()

    given, environment = options.native, options.environment("AZURE_")
    has_keys = options.credentials is not None or not (AZURE_KEYS | AZURE_LOGINS).isdisjoint(given)
    if connection is None and not has_keys and not is_anonymous:
        connection = os.environ.get("AZURE_STORAGE_CONNECTION_STRING")
    inherited = _without(environment, AZURE_KEYS | AZURE_LOGINS) if has_keys or connection else environment
    native = options.native = {**inherited, **_of_connection_string(connection or ""), **given}
    if host := root_url.partition("@")[2]:
        account, _, domain = host.partition(".")
        native["azure_storage_account_name"] = account
        if domain:
            native.setdefault("azure_storage_endpoint", f"https://{account}.{domain.replace('dfs.', 'blob.', 1)}")
    if "azure_storage_account_name" not in native and not is_true(native.get("azure_storage_use_emulator")):
        raise ValueError(
            "an Azure URL needs account_name in storage_options, or container@account.dfs.core.windows.net"
        )

    if "azure_storage_client_secret" in native and not native.keys() >= AZURE_APPLICATION:
        raise ValueError("an Azure client_secret needs its client_id and its tenant_id")

    # As in adlfs, keys win over `anon`.
    if options.credentials is not None or not (AZURE_KEYS | AZURE_LOGINS | {"azure_skip_signature"}).isdisjoint(native):
        return
    if not is_anonymous and _is_installed("azure.identity"):
        options.credentials = credentials.AzureIdentity(
            None, is_anonymous is None, credentials.environment_of("AZURE_")
        )
    elif is_anonymous or (is_anonymous is None and "azure_storage_client_id" not in native):
        native["azure_skip_signature"] = "true"


def _of_connection_string(text: str) -> dict[str, str]:
    """https://learn.microsoft.com/azure/storage/common/storage-configure-connection-string"""
    items = (item.strip().partition("=") for item in text.split(";"))
    fields = {name.strip().lower(): value for name, _, value in items}
    if "accountname" in fields and "blobendpoint" not in fields:
        host = f"{fields['accountname']}.blob.{fields.get('endpointsuffix', 'core.windows.net')}"
        fields["blobendpoint"] = f"{fields.get('defaultendpointsprotocol', 'https')}://{host}"
    if "blobendpoint" in fields:
        fields.setdefault("accountname", fields["blobendpoint"].partition("://")[2].partition(".")[0])
    names = {
        "accountname": "azure_storage_account_name",
        "accountkey": "azure_storage_account_key",
        "blobendpoint": "azure_storage_endpoint",
        "sharedaccesssignature": "azure_storage_sas_key",
        "usedevelopmentstorage": "azure_storage_use_emulator",
    }
    return {names[name]: value for name, value in fields.items() if name in names}
