import sys

clear_type_cache = sys._clear_internal_caches if sys.version_info >= (3, 13) else sys._clear_type_cache
"""Python keeps the names of attributes that were looked up, which a test of memory would count."""
