"""Adapts external models, which were trained outside semgen, to the backbone protocol."""
