from folscope.config.config_files import Settings, read, settings_table

__all__ = ["Settings", "read", "settings_table"]
