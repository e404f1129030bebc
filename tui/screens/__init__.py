"""The pages that the breadcrumb names, and the dialogs that open over them."""
