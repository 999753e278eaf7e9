"""The OpenAPI document, and a page that shows it. The page has no script, and loads nothing."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, Response
from jinja2 import Environment, PackageLoader

from airflow_provider_xws.ui.api.replies import reply

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'self'; base-uri 'none'"

router = APIRouter(include_in_schema=False)
_templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True)


@router.get("/openapi.json")
def document(request: Request) -> Response:
    return reply(request.app.openapi())


@router.get("/docs")
def page(request: Request) -> Response:
    spec = request.app.openapi()
    return HTMLResponse(_templates.get_template("docs.html").render(spec), headers={"Content-Security-Policy": _POLICY})
