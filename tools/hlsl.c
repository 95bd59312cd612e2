// Compiles HLSL files with Microsoft's own compilers, with the flags that wgpu gives them. It runs under Wine.
//   hlsl.exe fxc|dxc COMPILER.dll FILE...
#define COBJMACROS
#include <d3dcompiler.h>
#include <stdio.h>
#include <string.h>
#include <windows.h>

// The few parts of dxcapi.h that are needed, which MinGW lacks. Both interfaces' first method follows IUnknown's.
typedef struct { const void *data; SIZE_T size; UINT encoding; } DxcBuffer;
typedef struct Result { struct {
    void *unknown[3];
    HRESULT (*status)(struct Result *, HRESULT *);
    void *output;
    HRESULT (*errors)(struct Result *, ID3DBlob **);
} *methods; } Result;
typedef struct Compiler { struct {
    void *unknown[3];
    HRESULT (*compile)(struct Compiler *, DxcBuffer *, LPCWSTR *, UINT, void *, REFIID, Result **);
} *methods; } Compiler;
static const GUID DXC = {0x73e22d93, 0xe6ce, 0x47f3, {0xb5, 0xbf, 0xf0, 0x66, 0x4f, 0x39, 0xc1, 0xb0}};
static const GUID COMPILER = {0x228b4687, 0x5a6a, 0x4730, {0x90, 0x0c, 0x97, 0x02, 0xb2, 0x20, 0x3f, 0x54}};
static const GUID RESULT = {0x58346cda, 0xdde7, 0x4497, {0x94, 0x61, 0x6f, 0x87, 0xaf, 0x5e, 0x06, 0x59}};

static HRESULT fxc(HMODULE library, const char *source, size_t size, ID3DBlob **errors) {
    pD3DCompile compile = (pD3DCompile)(void *)GetProcAddress(library, "D3DCompile");
    ID3DBlob *code;
    return compile(source, size, "shader", NULL, NULL, "main", "cs_5_1", D3DCOMPILE_ENABLE_STRICTNESS, 0, &code, errors);
}

static HRESULT dxc(HMODULE library, const char *source, size_t size, ID3DBlob **errors) {
    HRESULT (*create)(REFCLSID, REFIID, Compiler **) = (void *)GetProcAddress(library, "DxcCreateInstance");
    LPCWSTR flags[] = {L"-E", L"main", L"-T", L"cs_6_2", L"-HV", L"2018", L"-no-warnings", L"-Ges"};
    Compiler *compiler;
    Result *result;
    HRESULT status = create(&DXC, &COMPILER, &compiler);
    if (SUCCEEDED(status))
        status = compiler->methods->compile(compiler, &(DxcBuffer){source, size, CP_UTF8}, flags, 8, NULL, &RESULT, &result);
    if (SUCCEEDED(status)) {
        result->methods->status(result, &status);
        result->methods->errors(result, errors);
    }
    return status;
}

int main(int count, char **arguments) {
    static char source[16 << 20];
    HMODULE library = count > 3 ? LoadLibraryA(arguments[2]) : NULL;
    if (!library) return puts("cannot load the compiler"), 2;
    int failed = 0;
    for (int i = 3; i < count; i++) {
        FILE *file = fopen(arguments[i], "rb");
        if (!file) return perror(arguments[i]), 2;
        size_t size = fread(source, 1, sizeof source, file);
        fclose(file);
        ID3DBlob *errors = NULL;
        DWORD start = GetTickCount();
        HRESULT status = (strcmp(arguments[1], "fxc") ? dxc : fxc)(library, source, size, &errors);
        printf("%s %s %s in %lu ms\n", arguments[1], arguments[i], FAILED(status) ? "FAILED" : "ok", GetTickCount() - start);
        if (FAILED(status) && errors) fwrite(ID3D10Blob_GetBufferPointer(errors), 1, ID3D10Blob_GetBufferSize(errors), stdout);
        fflush(stdout);
        failed |= FAILED(status);
    }
    return failed;
}
