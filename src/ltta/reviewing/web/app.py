"""The routes of the web app. Each calls one method of `Review`, and refers to images by id, never by path."""

import json
import mimetypes
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, override

from fastapi import APIRouter, Body, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles

from ltta.data.image_io import ImageReadError, ImageRecord
from ltta.errors import UserError
from ltta.labelling.thumbnails import encode_downscaled_jpeg, load_or_create_thumbnails
from ltta.reviewing.review import Order, Review
from ltta.reviewing.snapshot import Subset
from ltta.reviewing.web.access import AccessMiddleware
from ltta.reviewing.web.payloads import serialize_audit_status, serialize_files, serialize_status
from ltta.reviewing.web.worker import RelabelWorker

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_THUMBNAIL_SIZE = 256
_FULL_SIZE = 4096
_FULL_SIZE_JPEG_QUALITY = 90
# An id always denotes the same content, because the address changes with every start of the server.
_IMAGE_HEADERS = {"Cache-Control": "private, max-age=86400, immutable"}

_Ids = Annotated[list[int], Body(embed=True)]
_Integer = Annotated[int, Body(embed=True)]
_Name = Annotated[str, Body(embed=True)]


class _AsciiJsonResponse(JSONResponse):
    """Escapes non-ASCII characters, because an undecodable file name has no UTF-8 encoding."""

    @override
    def render(self, content: object) -> bytes:
        return json.dumps(content, separators=(",", ":")).encode()


def create_app(review: Review, worker: RelabelWorker, token: str) -> FastAPI:
    """Create the app, with all its routes under `/<token>/`."""
    # The Windows registry may map this extension to text/plain, which a browser does not run as a module.
    mimetypes.add_type("text/javascript", ".js")
    app = FastAPI(openapi_url=None)
    app.add_middleware(AccessMiddleware, token=token)
    app.add_exception_handler(UserError, _format_error)
    app.add_exception_handler(RequestValidationError, _format_error)
    app.include_router(_create_query_router(review, worker), prefix=f"/{token}/api")
    app.include_router(_create_edit_router(review, worker), prefix=f"/{token}/api")
    app.include_router(_create_image_router(review), prefix=f"/{token}")
    app.mount(f"/{token}", StaticFiles(directory=_STATIC_DIRECTORY, html=True))
    return app


def _create_query_router(review: Review, worker: RelabelWorker) -> APIRouter:
    router = APIRouter()
    files = serialize_files(review)

    @router.get("/files")
    def get_files() -> Response:
        return _AsciiJsonResponse(files)

    @router.get("/status")
    def get_status(version: int = -1, predictions_version: int = -1) -> Response:
        return _AsciiJsonResponse(
            serialize_status(review, worker.error, version=version, predictions_version=predictions_version)
        )

    @router.get("/ids")
    def list_image_ids(
        subset: Subset = "all", label: str | None = None, order: Order = "similarity", similar_to: int | None = None
    ) -> Response:
        return _AsciiJsonResponse(review.list_image_ids(subset, label=label, order=order, similar_to=similar_to))

    @router.post("/next")
    def select_next(count: _Integer, exclude: _Ids) -> Response:
        return _AsciiJsonResponse([image.id for image in review.select_next(count, exclude=exclude)])

    @router.get("/audit")
    def get_audit_status() -> Response:
        return _AsciiJsonResponse(serialize_audit_status(review))

    return router


def _create_edit_router(review: Review, worker: RelabelWorker) -> APIRouter:
    def notify_worker() -> Iterator[None]:
        yield
        worker.notify()

    router = APIRouter(dependencies=[Depends(notify_worker)], default_response_class=_AsciiJsonResponse)

    @router.post("/correct")
    def correct_images(ids: _Ids, labels: Annotated[list[str] | str, Body()]) -> None:
        review.correct(ids, labels)

    @router.post("/withdraw")
    def withdraw_corrections(ids: _Ids) -> None:
        review.withdraw(ids)

    @router.post("/undo")
    def undo_edit() -> str:
        return review.undo()

    @router.post("/classes/add")
    def add_class(name: _Name) -> None:
        review.add_class(name)

    @router.post("/classes/rename")
    def rename_class(old_name: _Name, new_name: _Name) -> None:
        review.rename_class(old_name, new_name)

    @router.post("/audit/start")
    def start_audit() -> None:
        review.start_audit()

    @router.post("/audit/answer")
    def answer_audit(image_id: _Integer, label: _Name) -> None:
        review.answer_audit(image_id, label)

    @router.post("/audit/finish")
    def finish_audit() -> None:
        review.finish_audit()

    return router


def _create_image_router(review: Review) -> APIRouter:
    router = APIRouter()

    def get_record(image_id: int) -> ImageRecord:
        return review.snapshot.images.records[review.get_image(image_id).id]

    @router.get("/thumbnails/{image_id}")
    def get_thumbnail(image_id: int) -> Response:
        record = get_record(image_id)
        (jpeg,) = load_or_create_thumbnails([record], _THUMBNAIL_SIZE, review.cache_dir)
        if jpeg is None:
            raise ImageReadError(record.path, "it has been changed or removed")
        return Response(jpeg, media_type="image/jpeg", headers=_IMAGE_HEADERS)

    @router.get("/images/{image_id}")
    def get_full_size_image(image_id: int) -> Response:
        jpeg = encode_downscaled_jpeg(get_record(image_id), _FULL_SIZE, _FULL_SIZE_JPEG_QUALITY)
        return Response(jpeg, media_type="image/jpeg", headers=_IMAGE_HEADERS)

    return router


def _format_error(_request: Request, error: Exception) -> Response:
    message = str(error)
    if isinstance(error, RequestValidationError):
        details = error.errors()[0]
        message = f"Invalid {'.'.join(map(str, details['loc']))}: {details['msg']}."
    status_code = 404 if isinstance(error, ImageReadError) else 400
    return PlainTextResponse(message.encode(errors="backslashreplace"), status_code=status_code)
