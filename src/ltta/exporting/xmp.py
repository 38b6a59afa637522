"""Editing the keywords of an XMP document, and leaving its other properties as they are."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from lxml import etree

from ltta.exporting.text import fold_text

_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
_CAMERA_RAW = "{http://ns.adobe.com/camera-raw-settings/1.0/}"
_EMPTY_DOCUMENT = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about=""/>
 </rdf:RDF>
</x:xmpmeta>"""


class _Field(NamedTuple):
    """An XMP property that holds a list of strings.

    Attributes:
        prefix: The customary prefix of its namespace.
        namespace: The URI of its namespace.
        name: Its local name.
        separator: The character between the levels of a hierarchical keyword, or None for flat keywords.
    """

    prefix: str
    namespace: str
    name: str
    separator: str | None = None

    @property
    def tag(self) -> str:
        """The qualified name, in lxml's notation."""
        return f"{{{self.namespace}}}{self.name}"

    def escape_keyword(self, keyword: str) -> str:
        """Return `keyword` as one level of a hierarchy. digiKam also substitutes a backslash for a separator."""
        return keyword if self.separator is None else keyword.replace(self.separator, "\\")


_SUBJECT = _Field("dc", "http://purl.org/dc/elements/1.1/", "subject")
# digiKam reads only the first of these that is not empty, and dc:subject only if all are. Creating one would therefore
# hide the keywords in the others, and skipping one that exists would hide the new keyword.
_HIERARCHIES = (
    _Field("digiKam", "http://www.digikam.org/ns/1.0/", "TagsList", "/"),
    _Field("MicrosoftPhoto", "http://ns.microsoft.com/photo/1.0/", "LastKeywordXMP", "/"),
    _Field("MicrosoftPhoto", "http://ns.microsoft.com/photo/1.0", "LastKeywordXMP", "/"),
    _Field("lr", "http://ns.adobe.com/lightroom/1.0/", "hierarchicalSubject", "|"),
    _Field("mediapro", "http://ns.iview-multimedia.com/mediapro/1.0/", "CatalogSets", "|"),
)
# The keyword that an export added, as opposed to one that the image already had.
_ADDED_KEYWORDS = _Field("ltta", "urn:ltta:xmp/1.0/", "AddedKeywords")


class MalformedXmpError(ValueError):
    """Content is not an XMP document. The message is the cause, as a lowercase clause."""


class XmpDocument:
    """The content of an XMP sidecar or of an embedded packet.

    Args:
        content: The serialized document. If it is blank, the document has no properties.

    Raises:
        MalformedXmpError: If `content` is not XMP.
    """

    def __init__(self, content: bytes = b"") -> None:
        parser = etree.XMLParser(resolve_entities=False, no_network=True)
        # Some writers terminate a packet with zero bytes, which in UTF-16 are part of the last character.
        is_wide = b"\0" in content[:4]
        trimmed_content = content if is_wide else content.rstrip(b"\0").strip()
        try:
            self._tree = etree.fromstring(trimmed_content or _EMPTY_DOCUMENT, parser).getroottree()
        except etree.XMLSyntaxError as error:
            raise MalformedXmpError(f"it is not well-formed XML (line {error.lineno})") from error
        rdf_element = next(self._tree.iter(f"{_RDF}RDF"), None)
        if rdf_element is None or self._tree.docinfo.doctype:
            raise MalformedXmpError("it is not an XMP document")
        self._rdf_element = rdf_element

    @classmethod
    def from_template(cls, content: bytes) -> Self:
        """Start a new sidecar from other metadata, without its develop settings, which belong to one file."""
        document = cls(content)
        for description in document._iterate_descriptions():
            for name in [name for name in description.attrib if name.startswith(_CAMERA_RAW)]:
                del description.attrib[name]
            for element in description.findall(f"{_CAMERA_RAW}*"):
                description.remove(element)
        return document

    def serialize(self) -> bytes:
        """Return the document in UTF-8."""
        return etree.tostring(self._tree, encoding="utf-8") + b"\n"

    def add_flat_keywords(self, keywords: Iterable[str]) -> None:
        """Add keywords of the user's to `dc:subject`. `set_exported_keyword` never removes them."""
        for keyword in keywords:
            if not self._has_keyword(_SUBJECT, keyword):
                self._append_value(_SUBJECT, keyword)

    def set_exported_keyword(self, keyword: str | None) -> bool:
        """Replace the keyword that an earlier export added by `keyword`, or remove it if `keyword` is None.

        A keyword that the document already has stays the user's. One that the user has removed is not added again.

        Returns:
            Whether the document has changed.
        """
        previous_keywords = self._get_values(_ADDED_KEYWORDS)
        if previous_keywords == [keyword]:
            return False
        for previous_keyword in previous_keywords:
            self._remove_keyword(previous_keyword)
        is_added = keyword is not None and self._add_keyword(keyword)
        return is_added or bool(previous_keywords)

    def _add_keyword(self, keyword: str) -> bool:
        """Add `keyword` to each field in use that lacks it, and return whether any did."""
        fields = [_SUBJECT, *(hierarchy for hierarchy in _HIERARCHIES if self._get_values(hierarchy))]
        lacking_fields = [field for field in fields if not self._has_keyword(field, keyword)]
        for field in lacking_fields:
            self._append_value(field, field.escape_keyword(keyword))
        if len(lacking_fields) == len(fields):
            self._append_value(_ADDED_KEYWORDS, keyword)
        return bool(lacking_fields)

    def _remove_keyword(self, keyword: str) -> None:
        for field in (_ADDED_KEYWORDS, *_HIERARCHIES):
            self._remove_value(field, field.escape_keyword(keyword))
        # The user may have assigned the same name within a hierarchy, which dc:subject then mirrors.
        if not any(self._has_keyword(hierarchy, keyword) for hierarchy in _HIERARCHIES):
            self._remove_value(_SUBJECT, keyword)

    def _has_keyword(self, field: _Field, keyword: str) -> bool:
        """Return whether `keyword` is a value of `field` or the last level of one, ignoring case."""
        values = self._get_values(field)
        leaves = values if field.separator is None else [value.rpartition(field.separator)[2] for value in values]
        return fold_text(field.escape_keyword(keyword)) in map(fold_text, leaves)

    def _iterate_descriptions(self) -> Iterator[etree._Element]:
        return self._rdf_element.iterchildren(f"{_RDF}Description")

    def _get_values(self, field: _Field) -> list[str]:
        """Return the items of `field`. Some writers store a single item as an attribute or as plain text."""
        values: list[str | None] = []
        for description in self._iterate_descriptions():
            values.append(description.get(field.tag))
            for element in description.iterchildren(field.tag):
                values += [element.text, *(item.text for item in element.iter(f"{_RDF}li"))]
        return [value for value in values if value and value.strip()]

    def _append_value(self, field: _Field, value: str) -> None:
        array = self._rdf_element.find(f"{_RDF}Description/{field.tag}/{_RDF}*")
        values = [value]
        if array is None:
            values = [*self._get_values(field), value]
            self._delete_field(field)
            description = next(self._iterate_descriptions(), None)
            if description is None:
                description = etree.SubElement(self._rdf_element, f"{_RDF}Description", {f"{_RDF}about": ""})
            element = etree.SubElement(description, field.tag, nsmap={field.prefix: field.namespace})
            array = etree.SubElement(element, f"{_RDF}Bag")
        for item_text in values:
            etree.SubElement(array, f"{_RDF}li").text = item_text

    def _remove_value(self, field: _Field, value: str) -> None:
        if set(self._get_values(field)) == {value}:
            self._delete_field(field)
            return
        for array in self._rdf_element.findall(f"{_RDF}Description/{field.tag}/{_RDF}*"):
            for item in [item for item in array if item.text == value]:
                array.remove(item)

    def _delete_field(self, field: _Field) -> None:
        for description in self._iterate_descriptions():
            description.attrib.pop(field.tag, None)
            for element in description.findall(field.tag):
                description.remove(element)
