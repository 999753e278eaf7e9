"""Reads the page's HTML as a person would."""

import html
import re

HOSTILE = '"><img src=x onerror=alert(1)>'


def text(reply, status=200):
    assert reply.status_code == status, reply.text
    with_plain_ages = re.sub(r'<span data-(?:age|since)="\d+">([^<]*)</span>', r"\1", reply.text)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", with_plain_ages)).split())


def names(reply):
    return re.findall(r'class="name"[^>]*>([^<]*)<', reply.text)


def buttons(reply):
    """Each one's address, by what a screen reader calls it."""
    found = re.findall(r'<a class="button" href="([^"]*)"\s+aria-label="([^"]*)"', reply.text)
    return {html.unescape(label): "/" + html.unescape(address) for address, label in found}


def grid(reply):
    """By period: each job's cell, and then the period's state."""
    table = re.search(r'<table class="grid">.*?</table>', reply.text, re.DOTALL)[0]
    head, *rows = table.split("<tr")[1:]
    cells = [re.findall(r'aria-label="([^"]*)"', row) for row in rows]
    return dict(zip(re.findall(r'data-key="([^"]*)"', head), zip(*cells, strict=True), strict=True))
