"""One daemon on one SQLite file.

Public names, by module:

- archive: FolderArchive, record_in_folder
- backend: StandaloneBackend
- backup: back_up
- compaction: compact
- database: FILE_NAME, connect
"""
