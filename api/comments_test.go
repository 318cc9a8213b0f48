package api_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// The comments are also the schemas' descriptions, which editors show.
func TestEveryExportedFieldHasAComment(t *testing.T) {
	names, _ := filepath.Glob("*.go")
	files := token.NewFileSet()
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		file, err := parser.ParseFile(files, name, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		ast.FileExports(file)
		for node := range ast.Preorder(file) {
			record, ok := node.(*ast.StructType)
			for i := 0; ok && i < len(record.Fields.List); i++ {
				if field := record.Fields.List[i]; len(field.Names) > 0 && field.Doc == nil && field.Tag != nil {
					t.Errorf("%s: %s has no comment", files.Position(field.Pos()), field.Names[0])
				}
			}
		}
	}
}
