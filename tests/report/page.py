"""A report's page as the text that its reader sees."""

import re
from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.pieces = set(), [], []
        self.feed(path.read_text())
        self.text = re.sub(r"\s+", " ", "".join(self.pieces))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes
        self.pieces.append("" if tag == "span" else " ")

    def handle_data(self, data):
        self.pieces.append(data)
