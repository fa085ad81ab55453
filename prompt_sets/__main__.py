from prompt_sets.building import DATA, files

for name, text in files().items():
    (DATA / name).write_bytes(text.encode())
